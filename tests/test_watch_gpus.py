"""The real nvidia-ml-py on a stand-in for the driver's library, and the hook in a stand-in for torch."""

import os
import pickle
import shutil
import subprocess
import sys
import textwrap

import pytest

from watched import GIB, STAND_INS, script, summary, watch

IDLE = f"card {24 * GIB} {GIB // 2} {GIB}\ncard {24 * GIB} {GIB // 2} 0\n"
HIDDEN_PID = 2**22 + 1  # above any that Linux gives
DRIVES = """
def driver(first, second, *lines):
    cards = [f"card {24 * GIB} {GIB // 2} {used}" for used in (first, second)]
    open("next", "w").write("\\n".join([*cards, *lines]))
    os.replace("next", "driver")
    sampled()
"""
STARTS_CUDA = """
import torch, cuda_calls
cuda_calls.fit(torch)
torch.cuda._lazy_init()
"""


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    subprocess.run(["c++", "-shared", "-fPIC", STAND_INS / "nvml.cpp", "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


@pytest.fixture
def on_cards(tmp_path, library):
    """Runs code on two cards, of which the first holds 1 GiB of a desktop's."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("from . import cuda\nfrom . import _C\n")
    (tmp_path / "torch" / "_C.py").write_text("")
    (tmp_path / "torch" / "cuda.py").write_text(
        "class memory: pass\n_queued_calls = []\ndef _lazy_init():\n    for call, stack in _queued_calls: call()\n"
    )
    shutil.copy(STAND_INS / "cuda_calls.py", tmp_path)

    def run(code, program=None, before="", variables=None, **how):
        (tmp_path / "driver").write_text(IDLE + before)
        driver = {"LD_LIBRARY_PATH": str(library), "STAND_IN_NVML": str(tmp_path / "driver")}
        job = script(tmp_path, DRIVES + textwrap.dedent(code))
        done = watch(tmp_path, *(program or job), variables=driver | (variables or {}), **how)
        return done, summary(tmp_path / "a.rec")

    return run


def test_the_jobs_part_of_a_card_is_told_from_other_programs(on_cards):
    done, node = on_cards("driver(9 * GIB, 0, f'process 0 {os.getpid()} {5 * GIB}', f'process 0 1 {4 * GIB}')")
    (gpu,) = node["gpus"]
    assert (gpu["capacity_bytes"], gpu["parts"]) == (23.5 * GIB, {"job": 5 * GIB, "other_programs": 4 * GIB})
    assert "5.00 GiB on GPU 0" in done.stderr
    assert "rise since it began" not in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(f"process 0 {HIDDEN_PID} {5 * GIB}", id="container"),
        pytest.param("process 0 {os.getpid()} -1", id="wsl"),
        pytest.param("", id="no list"),
        pytest.param("fail RunningProcesses 3", id="not supported"),
    ],
)
def test_where_processes_are_hidden_the_rise_is_the_jobs(on_cards, line):
    done, node = on_cards(f"driver(6 * GIB, 0, f'{line}')")
    assert [gpu["parts"] for gpu in node["gpus"]] == [{"job": 5 * GIB, "other_programs": GIB}]
    assert "rise since it began" in " ".join(done.stderr.split())


def test_another_programs_rise_is_not_the_jobs(on_cards):
    assert on_cards("driver(6 * GIB, 0, f'process 0 1 {6 * GIB}')")[1]["gpus"] == []


def test_a_card_that_tells_only_of_its_processes(on_cards):
    failing = "fail MemoryInfo 3"
    node = on_cards(f"driver(0, 0, '{failing}', f'process 1 {{os.getpid()}} {GIB}')", before=failing)[1]
    assert [(gpu["index"], gpu["capacity_bytes"], gpu["peak_bytes"]) for gpu in node["gpus"]] == [(1, None, GIB)]


@pytest.mark.parametrize(
    ("before", "later", "note"),
    [
        ("fail nvmlInit 18", "", "could not start: RM has detected an NVML/RM version mismatch"),
        ("fail HandleByIndex 4", "", "could not open GPU 0: Insufficient Permissions"),
        ("", "fail nvmlDevice 15", "could not tell the memory of GPU 1: GPU is lost"),
    ],
)
def test_a_drivers_error_is_noted_once_and_the_rest_goes_on(on_cards, before, later, note):
    done, node = on_cards(f"driver(GIB, 0, '{later}')", before=before)
    assert (done.returncode, done.stderr.count(note)) == (0, 1)
    assert node["host"]["peak_bytes"] > 0


def test_the_prediction_stands_beside_the_measurement(on_cards, tmp_path, willfit):
    flags = ["--model_name_or_path", "gpt2", "--per_device_train_batch_size", "2", "--max_length", "512"]
    (tmp_path / "trl").write_text(f"#!/bin/sh\nexec {sys.executable} job.py\n")
    (tmp_path / "trl").chmod(0o755)
    done, node = on_cards(
        "driver(5 * GIB, 0)", program=["./trl", "sft", *flags], variables={"CUDA_VISIBLE_DEVICES": "0"}
    )
    check = willfit("check --json --gpus RTX4090 -- trl sft", *flags).json
    assert node["predicted"]["peak_allocated_bytes"] == check["gpu"]["peak_allocated_bytes"]
    assert f"Predicted{check['gpu']['peak_allocated_bytes'] / GIB:12.2f}" in done.stderr


def test_torchs_counters_reach_the_card_with_their_uuid(on_cards):
    code = "cuda_calls.counters.update(allocated=3 * GIB, reserved=4 * GIB)\n"
    node = on_cards(STARTS_CUDA + code + "driver(GIB, 5 * GIB, f'process 1 {os.getpid()} {5 * GIB}')")[1]
    parts = {"allocated": 3 * GIB, "cached": GIB, "outside_torch": GIB, "other_programs": 0}
    assert [(gpu["index"], gpu["parts"]) for gpu in node["gpus"]] == [(1, parts)]


def test_an_older_torch_is_placed_by_the_visible_devices(on_cards):
    code = STARTS_CUDA + "cuda_calls.fit(torch, uuid=None); cuda_calls.counters.update(allocated=GIB, reserved=GIB)"
    assert [gpu["index"] for gpu in on_cards(code, variables={"CUDA_VISIBLE_DEVICES": "1,0"})[1]["gpus"]] == [1]


def test_a_snapshot_is_saved_when_torch_runs_out_and_why_follows(on_cards, tmp_path, willfit):
    code = "cuda_calls.counters.update(allocated=22 * GIB, reserved=23 * GIB); sampled(); cuda_calls.run_out(2 * GIB)"
    done, _ = on_cards(STARTS_CUDA + code, options=("--record", "a.rec", "--interval", "0.05", "--stacks"))
    (snapshot,) = tmp_path.glob("a.rec.oom-*")
    assert pickle.loads(snapshot.read_bytes())["segments"] == []
    assert done.stderr.startswith("history python\n")
    assert (done.returncode, snapshot.name in done.stderr, "OUT OF GPU MEMORY" in done.stderr) == (1, True, True)
    answer = willfit("why a.rec --json").json
    assert (answer["limit"], answer["failed_bytes"]) == ("gpu", 2 * GIB)


@pytest.mark.parametrize(
    "fault",
    [
        "del torch._C._cuda_memoryStats",
        "del torch._C._cuda_attach_out_of_memory_observer",
        "torch.cuda.memory._snapshot = lambda: 1 / 0",
        "torch._C._cuda_memoryStats = lambda device: {}",
        "os.unlink(os.environ['WILLFIT_WATCH_PIPE'])",
    ],
)
def test_a_fault_in_the_hook_never_reaches_the_job(on_cards, fault):
    code = f"""
        import torch, cuda_calls
        cuda_calls.fit(torch)
        {fault}
        torch.cuda._lazy_init()
        try:
            cuda_calls.run_out(GIB)
        except RuntimeError:
            print("recovered")
    """
    done, _ = on_cards(code)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (0, "recovered\n", False)


def test_the_hook_imports_no_torch_starts_no_thread_and_keeps_the_users_sitecustomize(on_cards, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('mine', flush=True)")
    code = """
        assert "torch" not in sys.modules and not any("watching" in folder for folder in sys.path)
        import sitecustomize, threading, torch
        print(sitecustomize.__file__.split("/")[-2], threading.active_count())
    """
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    done, _ = on_cards(code, variables={"PYTHONPATH": path})
    assert done.stdout == "mine\nmine\nsite 1\n"  # the watcher's own Python, and the job's


def test_versions_are_those_of_the_jobs_own_python(on_cards, tmp_path):
    (tmp_path / "site-packages" / "trl-0.23.1.dist-info").mkdir(parents=True)
    node = on_cards("sys.path.insert(0, os.path.abspath('site-packages')); import torch")[1]
    assert node["versions"]["trl"] == "0.23.1"
