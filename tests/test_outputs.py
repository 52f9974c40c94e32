"""The files of --html and --snapshot."""

import pickle

import pytest

from validation import snapshots

JOB = "--with trl==0.23.1 --no-environment -- trl sft --model_name_or_path Qwen/Qwen2.5-0.5B --max_length 256"


@pytest.mark.parametrize("option", ["--html", "--snapshot"])
def test_only_a_file_of_its_own_kind_is_replaced(willfit, tmp_path, option):
    (tmp_path / "job.yaml").write_text("max_length: 8\n")
    refused = willfit(f"check {option} job.yaml --gpus 1xL4 {JOB}")
    assert (refused.status, (tmp_path / "job.yaml").read_text()) == (2, "max_length: 8\n")
    assert f"{option}: job.yaml is there already" in refused.err

    assert willfit(f"check {option} out --gpus 1xL4 --json {JOB}").json["verdict"] == "fits"
    first = (tmp_path / "out").read_bytes()
    assert willfit(f"check {option} out --gpus 1xL4 {JOB} --use_peft").status == 0
    assert (tmp_path / "out").read_bytes() != first


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing/a.html", "there is no folder missing"),
        (".", "not the name of a file"),
        ("-", "not the name of a file"),
    ],
)
def test_a_path_that_cannot_be_written_is_named(willfit, path, message):
    run = willfit(f"check --html {path} --gpus 1xL4 {JOB}")
    assert (run.status, run.out) == (2, "")
    assert message in run.err


def test_a_job_on_standard_input_is_read_once_and_the_command_to_save_it_leaves_the_files_out(willfit, tmp_path):
    job = "model_name_or_path: Qwen/Qwen2.5-0.5B\nmax_length: 512\n"
    options = "--gpus 1x12GiB --framework trl --with trl==0.23.1 --no-environment"
    assert willfit(f"check - --html a.html --snapshot a.pickle {options}", stdin=job).status == 1
    assert "With the first fix" in (tmp_path / "a.html").read_text()
    (tmp_path / "job.yaml").write_text(job)
    said = willfit(f"check job.yaml --html a.html --snapshot=a.pickle {options}").out
    assert "Save it: willfit plan job.yaml --gpus" in said


@pytest.mark.parametrize("expandable", [False, True])
def test_a_snapshot_replays_at_its_own_addresses_to_the_same_peak(willfit, tmp_path, expandable):
    options = f"--set env.PYTORCH_CUDA_ALLOC_CONF=expandable_segments:{expandable}"
    gpu = willfit(f"check --snapshot a.pickle --gpus 1xA100-80GB --json {options} {JOB}").json["gpu"]
    assert snapshots.replay(tmp_path / "a.pickle")
    snapshot = pickle.loads((tmp_path / "a.pickle").read_bytes())
    assert sum(segment["total_size"] for segment in snapshot["segments"]) == gpu["peak_reserved_bytes"]
    names = {event["frames"][0]["name"] for event in snapshot["device_traces"][0]}
    assert "model.embed_tokens.weight [151936, 896] float32 (weights, load)" in names


def test_why_finds_the_failure_in_a_simulated_snapshot(willfit):
    willfit(f"check --snapshot a.pickle --gpus 1x6GiB --json {JOB}")
    report = willfit("why a.pickle --json").json["snapshots"][0]
    assert report["failed"]
    assert 5 * 2**30 < report["capacity_bytes"] < 6 * 2**30
