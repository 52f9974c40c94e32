import gzip
import json
import os
import pickle

import pytest

GIB = 2**30
MESSAGE = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {} GiB. GPU 0 has a total capacity of 23.53 GiB of "
    "which 1.00 GiB is free. Of the allocated memory {} GiB is allocated by PyTorch, and 99.00 MiB is reserved by "
    "PyTorch but unallocated.\n"
)
LOG = '  File "m.py", line 9, in forward\n    logits = logits.float()\n' + MESSAGE.format("2.00", "21.90")
JOB = (
    "--with transformers==4.57.6 --no-environment -- python run_clm.py --model_name_or_path Qwen/Qwen2.5-7B-Instruct "
    "--dtype bfloat16 --bf16 --use_peft --gradient_checkpointing --per_device_train_batch_size 2 --block_size 4096"
)


@pytest.fixture
def why(willfit, tmp_path):
    def run(content, line="", name="run.log"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return willfit(f"why {name} {line}")

    return run


def test_the_report_gives_the_cause_the_place_and_the_fix(why):
    run = why(LOG)
    assert run.status == 0
    assert run.out.startswith(
        "OUT OF GPU MEMORY: tensors as wide as the vocabulary do not fit. [logits]\n  run.log:3: "
    )
    assert "use_liger_kernel" in run.out


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(LOG.encode()),
        gzip.compress(LOG.encode())[:-8],
        LOG.encode("utf-16"),
        b"\xff\x00\x80" + LOG.encode(),
    ],
    ids=["gzip", "gzip without its end", "PowerShell's UTF-16", "stray bytes"],
)
def test_a_log_is_read_as_it_was_saved(why, content):
    assert why(content, "--json").json == why(LOG, "--json").json


def test_a_log_may_come_from_standard_input(willfit):
    assert willfit("why - --json", stdin=LOG).json["failure"]["where"] == "standard input:3"


def test_a_notebook_has_its_log_in_its_outputs(why):
    cell = {
        "cell_type": "code",
        "source": ["def broken(:"],
        "outputs": [{"output_type": "error", "traceback": LOG.splitlines()}],
    }
    assert why(json.dumps({"cells": [cell]}), "--json", "run.ipynb").json["cause"] == "logits"


def test_the_failure_is_found_among_the_logs_of_several_ranks(why, tmp_path):
    (tmp_path / "rank1.log").write_text(LOG)
    found = why("RuntimeError: Connection reset by peer\n", "rank1.log --json").json
    assert found["failure"]["where"] == "rank1.log:3"


@pytest.mark.parametrize("content", ["", "step 1: loss 2.5\nSaved.\n"])
def test_a_log_without_a_failure_says_so(why, content):
    run = why(content)
    assert (run.status, run.out.partition(":")[0]) == (1, "NO FAILURE FOUND")


def test_escape_codes_never_reach_the_terminal(why):
    run = why("ValueError: \x1b]0;title\a\x1b[2J\x9b1mbad\x08 value\n", name="a\x1b[31m.log")
    assert "bad value" in run.out
    assert run.out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("line", "words"),
    [("", "give the log"), ("absent.log", "absent.log: there is no such file"), (".", "Is a directory")],
)
def test_a_log_that_is_not_there_is_bad_input(willfit, line, words):
    run = willfit(f"why {line}")
    assert run.status == 2
    assert words in run.err


def test_with_the_job_it_names_the_tensor_and_ends_with_plans(why):
    found = why(MESSAGE.format("4.64", "19.00"), f"--json {JOB}").json
    assert (found["cause"], found["tensor"]["dtype"], found["tensor"]["shape"][-1]) == ("logits", "float32", 152064)
    assert found["check"]["gpu"]["name"] == "RTX4090"
    assert found["plans"][0]["check"]["verdict"] == "fits"


def test_the_size_reveals_the_length_of_the_rows(why):
    run = why(LOG.replace("2.00", "3.40").replace("21.90", "20.10"), JOB)
    assert "rows of about 3,00" in run.out
    assert "First fix" in run.out


def test_a_job_that_makes_no_such_request_disagrees_with_the_log(why):
    found = why(MESSAGE.format("77.77", "1.00"), f"--json {JOB}").json
    assert any("disagree" in line for line in found["evidence"])


def test_a_job_that_is_not_understood_is_left_out(why, tmp_path):
    (tmp_path / "job.yaml").write_text("learning_rate: 1")
    found = why(LOG, "job.yaml --gpus 1xT4 --json").json
    assert found["cause"] == "logits"
    assert "left out" in found["assumptions"][0]


def test_a_crash_is_tied_to_its_setting_without_the_job(why):
    found = why("ValueError: Attempting to unscale FP16 gradients.\n", "--json").json
    assert (found["cause"], found["why"], found["findings"][0]["settings"]) == (
        "not-memory",
        "float16-gradients",
        ["fp16"],
    )


class History:
    """Makes a snapshot. Sizes and addresses are in GiB."""

    def __init__(self):
        self.events = []
        self.segments = []

    def add(self, action, address, size, line=1, **more):
        frames = [{"filename": "/home/a/train.py", "line": line, "name": "forward"}]
        figures = {"addr": int(address * GIB), "size": int(size * GIB), "stream": 0}
        self.events.append({"action": action, "frames": frames, **figures, **more})
        if action == "segment_alloc":
            self.segments.append({"device": 0, "address": figures["addr"], "total_size": figures["size"], "blocks": []})

    def pickled(self):
        return pickle.dumps({"segments": self.segments, "device_traces": [self.events]})


def test_a_snapshot_shows_that_another_option_would_have_served_the_request(why):
    history = History()
    history.add("segment_alloc", 0, 4)
    history.add("alloc", 0, 4)
    history.add("free_completed", 0, 4)
    history.add("alloc", 0, 0.5, line=7)
    history.add("oom", 0, 4, line=8, device_free=GIB)
    pin = {"size": GIB // 2, "state": "active_allocated", "frames": history.events[3]["frames"]}
    history.segments[0]["blocks"] = [pin]
    found = why(history.pickled(), "--json", "oom.pickle").json
    assert (found["cause"], found["failed_bytes"]) == ("fragmentation", 4 * GIB)
    assert found["snapshots"][0]["pins"] == [{"site": "train.py:7 in forward", "count": 1, "bytes": 3.5 * GIB}]
    assert found["snapshots"][0]["capacity_bytes"] == 5 * GIB


@pytest.mark.parametrize("leaks", [True, False])
def test_a_snapshot_shows_what_grows(why, leaks):
    history = History()
    for step in range(12):
        history.add("alloc", 0, 2)
        history.add("alloc", 10 + step, 0.25, line=5)
        history.add("alloc", 4, 1)
        history.events[-1]["frames"][0]["name"] = "backward"
        history.add("free_completed", 4, 1)
        history.add("free_completed", 0, 2)
        if not leaks:
            history.add("free_completed", 10 + step, 0.25)
    found = why(history.pickled(), "--json", "steps.pickle").json
    assert (found["cause"] == "leak") == leaks
    assert [site["site"] for site in found["snapshots"][0]["growing"]] == ["train.py:5 in forward"] * leaks


@pytest.mark.parametrize("protocol", [0, 4])
def test_a_pickle_that_names_a_global_is_refused(why, tmp_path, protocol):
    class Folder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    run = why(pickle.dumps({"segments": [Folder()]}, protocol), name="oom.pickle")
    assert run.status == 2
    assert "mkdir" in run.err
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(7),
        pickle.dumps({"weights": 1}),
        pickle.dumps({"segments": [{"total_size": -1}]}),
        pickle.dumps({"segments": [], "device_traces": [[[]]]}),
        pickle.dumps({"segments": []})[:-3],
    ],
)
def test_another_pickle_is_bad_input(why, content):
    run = why(content, name="oom.pickle")
    assert run.status == 2
    assert "oom.pickle: " in run.err
    assert "snapshot" in run.err
