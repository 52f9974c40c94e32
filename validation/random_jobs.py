"""Seeded random jobs, for the differential test."""

import json
import random
from collections.abc import Mapping
from typing import NamedTuple

from validation.model_types import config_of, model_types
from validation.model_types.keys import Config


class RandomJob(NamedTuple):
    config: Config
    command: list[str]
    prompt: int | None = None  # its tokens, in a job that generates
    image_size: str = ""


def lora_flags(rng: random.Random, config: Config, quantized: bool) -> dict[str, object]:
    targets = rng.choice(["all-linear", model_types()[config["model_type"]].lora_targets])
    # PEFT refuses dropout on fused experts.
    has_experts = "expert" in str(config) and targets == "all-linear"
    flags: dict[str, object] = {
        "use_peft": True,
        "lora_r": rng.choice([8, 64]),
        "lora_target_modules": targets.split(),
        "lora_dropout": 0.0 if has_experts else rng.choice([0.0, 0.05]),
    }
    if quantized:
        flags |= {"load_in_4bit": True, "use_bnb_nested_quant": rng.random() < 0.5}
    if rng.random() < 0.15 and not config.get("tie_word_embeddings", True):
        flags["lora_modules_to_save"] = rng.choice([["embed_tokens"], ["embed_tokens", "lm_head"]])
    return flags


def row_flags(rng: random.Random, is_trl: bool, attention: str) -> dict[str, object]:
    tokens = rng.choice([256, 512, 1024])
    if not is_trl:
        return {"block_size": tokens}
    choices: list[dict[str, object]] = [{}, {}, {"packing": True}]
    if attention != "flash_attention_2":
        choices.append({"max_length": tokens - 24, "pad_to_multiple_of": 64})  # so that there is padding
    return {"max_length": tokens} | rng.choice(choices)


def evaluation_flags(rng: random.Random, is_trl: bool) -> dict[str, object]:
    rows = rng.choice([1, 4])
    if is_trl:
        return {"eval_strategy": "steps", "eval_steps": 2, "per_device_eval_batch_size": rows}
    return {
        "do_eval": True,
        "per_device_eval_batch_size": rows,
        "max_eval_samples": rows * rng.choice([1, 6]),
        "compute_metrics": rng.random() < 0.7,
        "preprocess_logits_for_metrics": rng.random() < 0.5,
    }


def launcher(rng: random.Random, program: list[str], checkpoints: bool) -> list[str]:
    """The same program under FSDP2."""
    flags = {
        "num_processes": rng.choice([2, 3, 8]),
        "fsdp_version": 2,
        "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "fsdp_reshard_after_forward": rng.random() < 0.7,
        "fsdp_activation_checkpointing": not checkpoints and rng.random() < 0.5 and program[0] == "trl",  # no cache
    }
    script = ["-m", f"trl.scripts.{program[1]}"] if program[0] == "trl" else program[1:]
    return ["accelerate", "launch", "--use_fsdp", *as_words(flags), *script]


def as_words(flags: Mapping[str, object]) -> list[str]:
    return [word for name, value in flags.items() for word in [f"--{name}", *words(value)]]


def words(value: object) -> list[str]:
    return value if isinstance(value, list) else [value if isinstance(value, str) else json.dumps(value)]


def generation_job(rng: random.Random, config: Config, flags: Mapping[str, object]) -> RandomJob:
    own = {name: flags[name] for name in ("model_name_or_path", "dtype", "attn_implementation")} | {
        "batch_size": rng.choice([1, 4]),
        "max_new_tokens": rng.choice([2, 12]),
        "do_sample": rng.random() < 0.5,
        "top_p": rng.choice([1.0, 0.9]),
    }
    own |= model_types()[config["model_type"]].flags
    if rng.random() < 0.3 and own["attn_implementation"] != "flash_attention_2":
        own["cache_implementation"] = "static"
    return RandomJob(config, ["generate", *as_words(own)], rng.choice([96, 512]))


def grpo_job(rng: random.Random, config: Config, flags: Mapping[str, object]) -> RandomJob:
    of_rows = ("max_length", "packing", "pad_to_multiple_of", "eval_strategy")
    own = {name: value for name, value in flags.items() if name not in of_rows} | {
        "reward_funcs": "synthetic.reward",
        "per_device_train_batch_size": rng.choice([2, 4]),
        "num_generations": 2,
        "max_completion_length": rng.choice([8, 24]),
        "beta": rng.choice([0.0, 0.04]),
        "num_iterations": rng.choice([1, 1, 2]),
    }
    return RandomJob(config, ["trl", "grpo", *as_words(own)], rng.choice([64, 256]))


def random_job(name: str, rng: random.Random) -> RandomJob:
    config, model_type = config_of(name, rng), model_types()[name]
    has_tower = "vision_config" in config
    is_trl = rng.random() < 0.5 and model_type.runs_in_trl
    method = rng.choice(["full", "full", "lora", "lora", "qlora"])
    dtype, autocast = rng.choice(
        [("bfloat16", True), ("bfloat16", True), ("bfloat16", False), ("float32", True), ("float32", False)]
    )
    attentions = [kind for kind in model_type.attentions if "flash" not in kind or dtype == "bfloat16" or autocast]
    attention = rng.choice([attentions[0], *attentions])
    reentrant = rng.choice([None, True, False])
    flags: dict[str, object] = {
        "model_name_or_path": "random",
        "dtype": dtype,
        "bf16": autocast,
        "attn_implementation": attention,
        "gradient_checkpointing": reentrant is not None,
        "optim": rng.choice(["adamw_torch", "adamw_torch_fused", "sgd", "adafactor"]),
        "per_device_train_batch_size": rng.choice([1, 2, 3]),
        "gradient_accumulation_steps": rng.choice([1, 1, 3]),
        **row_flags(rng, is_trl, attention),
        **model_type.flags,
    }
    if reentrant is not None:
        flags["gradient_checkpointing_kwargs"] = {"use_reentrant": reentrant}
    if method != "full":
        flags |= lora_flags(rng, config, method == "qlora")
    if rng.random() < 0.2:
        flags |= evaluation_flags(rng, is_trl)
    program = ["trl", "sft"] if is_trl else ["python", "run_clm.py"]
    can_shard = model_type.shards and not has_tower and flags["optim"] != "adafactor"  # which takes no sharded tensors
    variant = rng.choice(["plain", "plain", "dpo", "fsdp2", "generating", "generating"])
    if model_type.image_sizes and not is_trl:
        return RandomJob(config, program + as_words(flags), image_size=rng.choice(model_type.image_sizes))
    if variant == "generating" and not has_tower:
        return (grpo_job if is_trl else generation_job)(rng, config, flags)
    if variant == "dpo" and is_trl and not has_tower:
        program[1] = "dpo"
        flags = {name: value for name, value in flags.items() if name not in ("packing", "pad_to_multiple_of")}
    elif variant == "fsdp2" and method != "qlora" and not reentrant and can_shard:
        program = launcher(rng, program, reentrant is not None)
    return RandomJob(config, program + as_words(flags))
