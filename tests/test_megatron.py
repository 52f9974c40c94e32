"""Megatron-LM jobs, as users launch them."""

SCRIPT = """#!/bin/bash
MODEL_ARGS=(
    --num-layers 32 --hidden-size 4096 --num-attention-heads 32
    --seq-length 4096 --max-position-embeddings 4096
    --vocab-file $2 --merge-file $3
)
torchrun --nproc_per_node 8 pretrain_gpt.py "${MODEL_ARGS[@]}" \\
    --tensor-model-parallel-size 2 \\
    --pipeline-model-parallel-size 4 \\
    --micro-batch-size 1 --global-batch-size 64 --bf16 --mock-data --lr 3e-4 --save $1
"""
LINE = "check train.sh --no-environment --with megatron-core==0.15.0"


def test_stages_stand_side_by_side(willfit, tmp_path):
    (tmp_path / "train.sh").write_text(SCRIPT)
    answer = willfit(f"{LINE} --gpus 8xH100-80GB --json").json
    stages = answer["gpu"]["stages"]
    assert [(stage["first"], stage["last"], stage["in_flight"]) for stage in stages] == [
        (0, 0, 4),
        (1, 2, 3),
        (3, 3, 1),
    ]
    assert [stage["peak_allocated_bytes"] for stage in stages if stage["fullest"]] == [
        answer["gpu"]["peak_allocated_bytes"]
    ]
    assert answer["unmodelled"] == []

    report = willfit(f"{LINE} --gpus 8xH100-80GB").out
    assert report.startswith("FITS: each GPU of the fullest stage, 0, needs")
    assert "\n  1 to 2 " in report


def test_degrees_that_need_more_gpus_are_named_with_their_line(willfit, tmp_path):
    (tmp_path / "train.sh").write_text(SCRIPT.replace("node 8", "node 6"))
    run = willfit(f"{LINE} --gpus 6xH100-80GB")
    assert run.status == 2
    assert "train.sh:9: " in run.err
    assert "needs a multiple of 8 GPUs, and the job has 6" in run.err


def test_layers_that_attend_to_images_are_declined(willfit):
    run = willfit("check --gpus H100 -- megatron sft --model meta-llama/Llama-3.2-11B-Vision-Instruct --max_length 64")
    assert run.status == 3
    assert "mllama under Megatron" in run.err
