"""`willfit watch` on real torch jobs, on the CPU. scripts/validate runs this, since it needs a training stack."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from watched import GIB, MIB, STAND_INS, script, summary, watch

PYTHON = os.environ.get("WILLFIT_STACK_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="WILLFIT_STACK_PYTHON names no stack's Python")

INDEX = 256 * MIB
LOADER = f"""
    import torch

    class Rows(torch.utils.data.Dataset):
        def __init__(self):
            self.index = b"x" * {INDEX}

        def __len__(self):
            return 10_000

        def __getitem__(self, i):
            return os.getpid()

    if __name__ == "__main__":
        workers = int(sys.argv[2])
        batches = iter(torch.utils.data.DataLoader(Rows(), num_workers=workers, multiprocessing_context=sys.argv[4]))
        pids = [int(next(batches)) for _ in range(workers)]
        sampled()
        sampled()
"""


def load(folder, workers, start, then=""):
    done = watch(folder, *script(folder, LOADER + then, PYTHON), "--workers", str(workers), "--start", start)
    return done, summary((folder / "a.rec").rename(folder / f"{workers}.rec"))


@pytest.mark.parametrize(
    ("start", "counts", "least", "most"), [("fork", (2, 4), 0, INDEX / 4), ("spawn", (1, 2), INDEX, 2 * INDEX)]
)
def test_only_a_spawned_worker_costs_a_copy_of_the_data_set(tmp_path, willfit, start, counts, least, most):
    for workers in counts:
        node = load(tmp_path, workers, start)[1]
        assert (node["outcome"], node["ranks"], node["workers"]) == ("exit 0", 1, workers)
    answer = willfit("diff {}.rec {}.rec --json".format(*counts)).json
    assert least <= answer["worker_bytes"] <= most
    assert answer["settings"] == {"workers": [str(count) for count in counts]}


def test_a_killed_worker_is_read_from_torchs_exception(tmp_path, willfit):
    done, node = load(tmp_path, 2, "fork", then="        os.kill(pids[0], 9); time.sleep(60)")
    assert (done.returncode, node["versions"]["torch"][:2]) == (1, "2.")
    answer = willfit("why 2.rec --json").json
    assert "DataLoader worker" in answer["failure"]["message"]
    assert (answer["cause"], answer["alternatives"]) == ("not-memory", ["host"])


def test_the_hook_runs_when_real_torch_starts_cuda(tmp_path):
    shutil.copy(STAND_INS / "cuda_calls.py", tmp_path)
    code = """
        import torch, cuda_calls
        assert not torch.cuda.is_initialized()
        cuda_calls.fit(torch)
        torch._C._cuda_init, torch.cuda._cudart = (lambda: None), object()
        torch.cuda._queued_calls[:] = [entry for entry in torch.cuda._queued_calls if "willfit" in entry[0].__module__]
        torch.cuda._lazy_init()
        cuda_calls.counters.update(allocated=GIB, reserved=2 * GIB)
        cuda_calls.run_out(GIB)
    """
    assert "OUT OF GPU MEMORY" in watch(tmp_path, *script(tmp_path, code, PYTHON)).stderr
    assert summary(tmp_path / "a.rec")["gpus"][0]["peak_reserved_bytes"] == 2 * GIB
    assert len(list(tmp_path.glob("a.rec.oom-*.pickle"))) == 1


def test_the_calls_that_are_stood_in_for_are_torchs_own():
    code = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    folder = subprocess.run([PYTHON, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
    for name, file in {
        "def _cuda_getDeviceCount(": "_C/__init__.pyi",
        "def _cuda_memoryStats(": "_C/__init__.pyi",
        "torch._C._cuda_attach_out_of_memory_observer": "_dynamo/trace_rules.py",
        "def _snapshot(": "cuda/memory.py",
        "def _record_memory_history(": "cuda/memory.py",
    }.items():
        assert name in Path(folder, file).read_text()
