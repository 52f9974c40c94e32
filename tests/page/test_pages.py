"""The page of each command, written by the real program."""

import json
import pickle
import sys

import pytest
from playwright.sync_api import expect

from willfit.reports.page.widgets import size_of

HOSTILE = "</script><img src=x onerror=alert(1)><!--'\"&amp;"
ELSEWHERE = "--with trl==0.23.1 --no-environment"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
}
REFUSAL = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1000.00 MiB. GPU 0 has a total capacity of 4.00 GiB "
    "of which 20.00 MiB is free. Of the allocated memory 3.40 GiB is allocated by PyTorch, and 40.00 MiB is "
    "reserved by PyTorch but unallocated."
)


@pytest.fixture
def job(tmp_path):
    """Its model lies in a folder with a hostile name, and one of its settings has another."""
    (tmp_path / f"m{HOSTILE}").mkdir(parents=True)
    (tmp_path / f"m{HOSTILE}" / "config.json").write_text(json.dumps(CONFIG))
    settings = {"model_name_or_path": f"m{HOSTILE}", HOSTILE: 1, "max_length": 1024, "per_device_train_batch_size": 8}
    (tmp_path / "job.json").write_text(json.dumps(settings | {"hub_token": "hunter2hunter2"}))
    return f"job.json --framework trl --gpus 1x4GiB {ELSEWHERE}"


def assert_shows_as_text(page, words=HOSTILE):
    assert words in page.inner_text("main")
    assert page.locator("img").count() == 0
    assert page.locator("script:not([type])").count() == 1


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def peak_after(page, tab):
    page.click(f"[data-track] >> text='{tab}'")
    expect(page.locator("[aria-pressed=true]")).to_have_text(tab)
    return page.inner_text(".figures dd >> nth=0")


def test_check_keeps_names_as_text_and_tokens_out(willfit, show, job, tmp_path):
    assert willfit(f"check {job} --html a.html").status == 1
    page = show(tmp_path / "a.html")
    assert_shows_as_text(page, f"m{HOSTILE}")
    assert page.title() == f"willfit check: m{HOSTILE}"
    assert "hub_token" in page.inner_text(".edits")
    assert "hunter2" not in (tmp_path / "a.html").read_text()
    assert_fits_a_phone(page)


def test_check_switches_between_stages(willfit, show, tmp_path):
    flags = (
        "--num-layers 8 --hidden-size 1024 --num-attention-heads 8 --seq-length 512 --max-position-embeddings 512 "
        "--vocab-size 32000 --micro-batch-size 1 --global-batch-size 8 --pipeline-model-parallel-size 4 --bf16"
    )
    launch = f"torchrun --nproc_per_node 4 pretrain_gpt.py {flags}"
    stages = willfit(f"check --gpus 4xH100 --no-environment --json --html a.html -- {launch}").json["gpu"]["stages"]
    page = show(tmp_path / "a.html")
    tabs = page.locator("[data-track]").all_inner_texts()
    assert tabs == ["Stage 0", "Stages 1 to 2", "Stage 3"]
    assert page.inner_text("[aria-pressed=true]") == tabs[[stage["fullest"] for stage in stages].index(True)]
    assert [peak_after(page, tab) for tab in tabs] == [size_of(stage["peak_allocated_bytes"]) for stage in stages]


def test_plan_draws_each_plan_and_its_command_can_be_copied(willfit, show, job, tmp_path):
    advice = willfit(f"plan {job} --json --html a.html").json
    page = show(tmp_path / "a.html", permissions=["clipboard-read", "clipboard-write"])
    assert_shows_as_text(page)
    checks = {"As given": advice["given"]} | {f"Plan {i}": plan["check"] for i, plan in enumerate(advice["plans"], 1)}
    assert len(checks) > 1
    for tab, check in checks.items():
        assert peak_after(page, tab) == size_of(check["gpu"]["peak_allocated_bytes"])
    page.click("text='Copy'")
    expect(page.locator(".command button").first).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"willfit plan {job} --json --write job.fixed.json"
    assert_fits_a_phone(page)


def test_why_quotes_the_log_as_text_and_draws_the_job(willfit, show, job, tmp_path):
    (tmp_path / "run.log").write_text(f"{REFUSAL.replace('Tried', f'{HOSTILE} Tried')}\n")
    answer = willfit(f"why run.log {job} --json --html a.html").json
    page = show(tmp_path / "a.html")
    assert page.inner_text("h1") == "Out of GPU memory"
    assert HOSTILE in page.inner_text(".verdict")
    assert_shows_as_text(page)
    assert peak_after(page, "As given") == size_of(answer["check"]["gpu"]["peak_allocated_bytes"])
    assert_fits_a_phone(page)


def test_why_draws_a_snapshot_whose_frames_stay_text(willfit, show, tmp_path):
    def event(action, address, size, name):
        frames = [{"filename": "train.py", "line": 7, "name": name}]
        return {"action": action, "addr": address, "size": size, "stream": 0, "frames": frames, "device_free": 0}

    events = [event("segment_alloc", 2**40, 2**30, "load"), event("alloc", 2**40, 2**29, HOSTILE)]
    events += [event("alloc", 2**40 + 2**29, 2**28, "step"), event("oom", 0, 2**31, "loss")]
    (tmp_path / "oom.pickle").write_bytes(pickle.dumps({"segments": [], "device_traces": [[], events]}))
    willfit("why oom.pickle --html a.html")
    page = show(tmp_path / "a.html")
    assert_shows_as_text(page)
    assert page.locator(".tensors td.share").all_inner_texts() == ["2.00 GiB", "512 MiB", "256 MiB"]
    assert "GPU 1" in page.inner_text(".toolbar")
    assert page.locator(".figures dd").all_inner_texts() == ["2.75 GiB", "3.00 GiB"]


def test_diff_sets_a_check_and_a_recording_side_by_side(willfit, show, job, tmp_path):
    for name, batch in (("a.json", 1), ("b.json", 2)):
        (tmp_path / name).write_text(willfit(f"check {job} --json --set per_device_train_batch_size={batch}").out)
    holds = "import time; held = b'x' * 2**27; time.sleep(1.2)"
    assert willfit("watch --record c.rec --", sys.executable, "-c", holds, HOSTILE).status == 0
    answer = willfit("diff a.json b.json c.rec --json --html a.html").json
    page = show(tmp_path / "a.html")
    assert_shows_as_text(page)
    logits = page.locator("tr:has-text('Logits') td").all_inner_texts()
    assert logits[1:3] == [size_of(size) for size in answer["gpu"]["parts"]["logits"][:2]]
    assert page.locator("tr:has-text('per_device_train_batch_size') td").all_inner_texts()[1:3] == ["1", "2"]
    assert page.inner_text(".figures dd") == size_of(answer["host"]["peak_bytes"][2])
    assert_fits_a_phone(page)
