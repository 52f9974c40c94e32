"""DoRA and partly frozen models, through willfit and through the real frameworks."""

from collections.abc import Mapping

from validation.model_types import Usual, config_of
from validation.random_jobs import RandomJob, as_words
from validation.usual_jobs import ROWS, TOKENS

USUAL = {
    "model_name_or_path": "random",
    "dtype": "bfloat16",
    "bf16": True,
    "per_device_train_batch_size": ROWS,
    "gradient_checkpointing": False,
}
DORA = {"use_peft": True, "use_dora": True, "lora_target_modules": "all-linear", "lora_dropout": 0}
CHECKPOINTS = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": False}}
TRL = ["trl", "sft", "--max_length", str(TOKENS)]
SCRIPT = ["python", "run_clm.py", "--block_size", str(TOKENS)]


def job(model_type: str, program: list[str], *flags: Mapping[str, object]) -> RandomJob:
    merged = {name: value for more in (USUAL, *flags) for name, value in more.items()}
    return RandomJob(config_of(model_type, Usual()), program + as_words(merged))


def jobs() -> dict[str, RandomJob]:
    return {
        "DoRA": job("llama", TRL, DORA),
        "DoRA with dropout": job("qwen3", SCRIPT, DORA, {"lora_dropout": 0.05}),
        "DoRA with biases and checkpoints": job("qwen2", SCRIPT, DORA, CHECKPOINTS),
        "DoRA without autocast": job("llama", SCRIPT, DORA, {"bf16": False}),
        "DoRA over 4 bits": job("llama", TRL, DORA, CHECKPOINTS, {"load_in_4bit": True}),
        "the last layer": job("llama", SCRIPT, {"requires_grad": ["all=false", "model.layers.1=true"]}),
        "the head": job("qwen2", SCRIPT, {"requires_grad": ["all=false", "lm_head=true"]}),
        "a frozen bottom with checkpoints": job(
            "llama", SCRIPT, CHECKPOINTS, {"requires_grad": ["model.embed_tokens=false", "model.layers.0=false"]}
        ),
    }
