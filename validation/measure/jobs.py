"""The jobs to measure, the most valuable first: those with no measurement behind them, and many users."""

import json
import shlex
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
STEPS = 4


class Job(NamedTuple):
    name: str
    model: str
    command: str
    data: dict[str, Any] | None = None  # the kind of row, its tokens, and the side of its image
    needs: tuple[str, ...] = ()  # packages besides those that the command shows
    files: dict[str, str] | None = None
    arguments: str = ""  # for willfit: what the command does not say

    @property
    def words(self) -> list[str]:
        return [
            *shlex.split(self.command),
            "--max_steps",
            str(STEPS),
            "--save_strategy",
            "no",
            "--report_to",
            "none",
            "--output_dir",
            "out",
        ]

    @property
    def packages(self) -> list[str]:
        by_word = {
            "trl": ["trl", "datasets"],
            "--use_peft": ["peft"],
            "--load_in_4bit": ["bitsandbytes"],
            "--load_in_8bit": ["bitsandbytes"],
            "--deepspeed": ["deepspeed"],
        }
        shown = [package for word in self.words for package in by_word.get(word, [])]
        return ["torch", "transformers", "accelerate", *shown, *self.needs]


def rows_of(kind: str, tokens: int, **more: int) -> dict[str, Any]:
    return {"kind": kind, "tokens": tokens, "rows": 64, **more}


BF16 = "--dtype bfloat16 --bf16 true"
LORA = "--use_peft --lora_target_modules all-linear"
ZERO3_OFFLOAD = {
    "bf16": {"enabled": True},
    "train_micro_batch_size_per_gpu": "auto",
    "zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}, "offload_optimizer": {"device": "cpu"}},
}


def trl(trainer: str, flags: str, rows: int = 2, tokens: int = 1024) -> tuple[str, dict[str, Any]]:
    return f"trl {trainer} {flags} --per_device_train_batch_size {rows} --max_length {tokens}", rows_of(trainer, tokens)


def clm(flags: str, rows: int = 2, tokens: int = 1024) -> str:
    return f"python run_clm.py {flags} --per_device_train_batch_size {rows} --block_size {tokens}"


JOBS = [
    Job("dpo-lora", "Qwen/Qwen3-1.7B", *trl("dpo", f"{BF16} {LORA}")),
    Job("dpo-full", "meta-llama/Llama-3.2-1B", *trl("dpo", BF16)),
    Job(
        "grpo-lora",
        "Qwen/Qwen2.5-0.5B-Instruct",
        f"trl grpo {BF16} {LORA} --per_device_train_batch_size 8 --num_generations 8 --max_completion_length 64 "
        "--reward_funcs validation.real.metered.zero_reward",
        rows_of("grpo", 256),
        arguments="--longest-row 256",
    ),
    Job("qlora", "Qwen/Qwen3-4B", *trl("sft", f"{BF16} {LORA} --load_in_4bit --use_bnb_nested_quant")),
    Job("gemma3-lora", "google/gemma-3-1b-it", *trl("sft", f"{BF16} {LORA}", tokens=2048)),
    # The script of TRL 0.23 and earlier passes on no images, so this fails there.
    Job(
        "qwen2.5-vl-lora",
        "Qwen/Qwen2.5-VL-3B-Instruct",
        trl("sft", f"{BF16} --use_peft --lora_target_modules q_proj v_proj")[0],
        rows_of("sft", 1024, image_side=448),
        needs=("torchvision", "pillow"),
        arguments="--image-size 448x448",
    ),
    Job(
        "zero3-offload",
        "Qwen/Qwen3-0.6B",
        clm(f"{BF16} --deepspeed zero3.json"),
        files={"zero3.json": json.dumps(ZERO3_OFFLOAD)},
    ),
    Job("no-checkpointing", "meta-llama/Llama-3.2-1B", clm(f"{BF16} --optim adamw_torch_fused")),
    Job("experts", "two-layers-of/Qwen/Qwen3-30B-A3B", clm(f"{BF16} --gradient_checkpointing true")),
    Job("fp32-autocast", "Qwen/Qwen3-0.6B", clm("--dtype float32 --bf16 true --optim adamw_torch")),
    Job(
        "eager",
        "Qwen/Qwen2.5-0.5B-Instruct",
        clm(f"{BF16} --attn_implementation eager --gradient_checkpointing true", tokens=4096),
    ),
    Job("adam-8bit", "Qwen/Qwen3-0.6B", clm(f"{BF16} --optim adamw_bnb_8bit"), needs=("bitsandbytes",)),
    Job("8-bit-lora", "Qwen/Qwen3-1.7B", *trl("sft", f"{BF16} {LORA} --load_in_8bit")),
    Job(
        "evaluation",
        "Qwen/Qwen3-0.6B",
        clm(f"{BF16} --do_eval --max_eval_samples 32 --preprocess_logits_for_metrics false"),
    ),
]


def config_of(model: str) -> dict[str, Any]:
    if (whole := model.removeprefix("two-layers-of/")) != model:
        return config_of(whole) | {"num_hidden_layers": 2}
    lines = (ROOT / "python" / "willfit" / "inputs" / "known_models.jsonl").read_text().splitlines()
    return next(dict(row["config"]) for row in map(json.loads, lines) if model in row["ids"])


def shrunk(config: dict[str, Any]) -> dict[str, Any]:
    """For a rehearsal. Heads keep their width, on which rotary settings depend."""
    tiny = config | {
        "num_hidden_layers": 1,
        "hidden_size": 256,
        "intermediate_size": 128,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "vocab_size": 1024,
    }
    if "num_experts" in config:
        tiny |= {"num_experts": 8, "moe_intermediate_size": 64}
    if "vision_config" in config:
        tiny |= {key: 1000 + i for i, key in enumerate(key for key in config if key.endswith("_token_id"))}
        tiny["vision_config"] = {
            "depth": 1,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_heads": 2,
            "out_hidden_size": 256,
        }
    return tiny
