"""Several GPUs and host RAM, from the files that users have."""

import json

import pytest

AXOLOTL = """\
base_model: google/gemma-3-27b-it
rl: dpo
adapter: qlora
load_in_4bit: true
lora_r: 16
lora_target_linear: true
sequence_len: 1024
micro_batch_size: 2
gradient_checkpointing: false
bf16: auto
deepspeed: deepspeed_configs/zero3_bf16.json
"""
ON_EIGHT = "check job.yaml --gpus 8xA100-40GB --with axolotl==0.8.1"
SCRIPT = "sft.py --model_name_or_path Qwen/Qwen3-0.6B --dtype bfloat16 --per_device_train_batch_size 1 --max_length 256"
WITH_DEEPSPEED = f"-- torchrun --nproc_per_node 2 {SCRIPT} --deepspeed ds.json"


def write_deepspeed(folder, batch="auto", **zero):
    config = {"train_micro_batch_size_per_gpu": batch, "bf16": {"enabled": "auto"}, "zero_optimization": zero}
    (folder / "ds.json").write_text(json.dumps(config, indent=1))


def errors(run):
    return [(found["code"], found["where"]) for found in run.json["findings"] if found["severity"] == "error"]


def test_one_screen_says_what_fills_the_card_and_what_not_to_try(willfit, tmp_path):
    (tmp_path / "job.yaml").write_text(AXOLOTL)
    run = willfit(ON_EIGHT)
    lines = run.out.splitlines()
    assert run.status == 1
    assert lines[0].startswith("WILL NOT FIT: each GPU needs")
    assert lines[1].startswith("Why (job.yaml:9): Gradient checkpointing is off")
    assert lines[2].startswith("Fix: Set gradient_checkpointing to true")
    assert "another ZeRO stage" in run.out
    assert "cut_cross_entropy, lora_*_kernel" in run.out.partition("Do not try")[2]
    assert "+ gradient_checkpointing: true" in run.out.partition("First fix")[2]
    assert len(lines) <= 44


def test_an_idea_that_crashes_is_an_error_at_its_line(willfit, tmp_path):
    (tmp_path / "job.yaml").write_text(AXOLOTL + "lora_mlp_kernel: true\n")
    assert errors(willfit(f"{ON_EIGHT} --json")) == [("lora-kernels-refused", "job.yaml:12")]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        ({"offload_parameters": {"device": "cpu"}}, [("deepspeed-unknown-key", "ds.json:8")]),
        ({"batch": 4}, [("deepspeed-mismatch", "ds.json:2")]),
    ],
)
def test_what_deepspeed_refuses_is_an_error_at_its_line(willfit, tmp_path, settings, expected):
    write_deepspeed(tmp_path, stage=3, **settings)
    run = willfit(f"check --gpus 2xL4 --json {WITH_DEEPSPEED}")
    assert (errors(run), run.status) == (expected, len(expected))


def test_more_ranks_than_cards_is_an_error_at_its_line(willfit, tmp_path):
    (tmp_path / "launch.yaml").write_text("distributed_type: MULTI_GPU\nnum_processes: 4\n")
    run = willfit(f"check --gpus 2xL4 --json -- accelerate launch --config_file launch.yaml {SCRIPT}")
    assert errors(run) == [("too-many-ranks", "launch.yaml:2")]


def test_the_host_is_judged_once_its_ram_is_known(willfit, tmp_path):
    write_deepspeed(tmp_path, stage=2, offload_optimizer={"device": "cpu"})
    unknown = willfit(f"check --gpus 2xL4 --json {WITH_DEEPSPEED}").json
    host = unknown["host"]
    assert (unknown["verdict"], host["capacity_bytes"]) == ("fits", None)
    assert sum(host["parts"].values()) == host["peak_bytes"] > 596e6 * 16
    for ram, verdict in [(host["high_bytes"], "fits"), (host["peak_bytes"], "tight"), (host["low_bytes"] - 1, "oom")]:
        answer = willfit(f"check --gpus 2xL4 --host-ram {ram}B --json {WITH_DEEPSPEED}").json
        assert (answer["verdict"], answer["limit"]) == (verdict, None if verdict == "fits" else "host")
    assert "host-ram" in willfit(f"check --gpus 2xL4 --host-ram 4GiB {WITH_DEEPSPEED}").out


def test_a_release_with_a_known_fault_never_plainly_fits(willfit, tmp_path):
    write_deepspeed(tmp_path, stage=3)
    for release, verdict in [("0.15.4", "fits"), ("0.16.4", "tight")]:
        line = f"check --gpus 2xL4 --json --with deepspeed=={release} {WITH_DEEPSPEED}"
        assert willfit(line).json["verdict"] == verdict
