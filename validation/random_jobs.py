"""Seeded random jobs, for the differential test."""

import json
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Config = dict[str, Any]


class RandomJob(NamedTuple):
    seed: int
    config: Config
    command: list[str]
    prompt: int | None = None  # its tokens, in a job that generates
    image_size: str = ""


def llama_keys(rng: random.Random) -> Config:
    heads, width = rng.choice([4, 8]), rng.choice([64, 96, 128])
    return {
        "vocab_size": rng.choice([2048, 16000, 50304]),
        "hidden_size": heads * width,
        "intermediate_size": 64 * rng.randint(8, 64),
        "num_hidden_layers": rng.randint(2, 4),
        "num_attention_heads": heads,
        "num_key_value_heads": heads // rng.choice([1, 2, 4]),
        "head_dim": width,
        "max_position_embeddings": 4096,
        "tie_word_embeddings": rng.random() < 0.4,
        "attention_dropout": rng.choice([0.0, 0.0, 0.1]),
    }


def window(rng: random.Random) -> Config:
    return {"sliding_window": rng.choice([128, 4096])}


def gpt_keys(rng: random.Random) -> Config:
    keys, dropout = llama_keys(rng), rng.choice([0.0, 0.1])
    return {
        "vocab_size": keys["vocab_size"],
        "n_embd": keys["hidden_size"],
        "n_layer": keys["num_hidden_layers"],
        "n_head": keys["num_attention_heads"],
        "n_positions": 4096,
        "attn_pdrop": dropout,
        "resid_pdrop": dropout,
        "embd_pdrop": dropout,
    }


def qwen_experts(rng: random.Random) -> Config:
    return {
        "num_experts": rng.choice([4, 8]),
        "num_experts_per_tok": rng.choice([2, 4]),
        "norm_topk_prob": rng.random() < 0.5,
        "moe_intermediate_size": 64 * rng.randint(2, 12),
        "decoder_sparse_step": rng.choice([1, 1, 2]),
    }


def gemma3_text(rng: random.Random) -> Config:
    return llama_keys(rng) | window(rng) | {"sliding_window_pattern": 2}


def gemma3(rng: random.Random) -> Config:
    tower = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
    return {
        "text_config": gemma3_text(rng) | {"tie_word_embeddings": True, "pad_token_id": 0},
        "vision_config": tower | {"image_size": 224, "patch_size": 14, "vision_use_head": False},
        "mm_tokens_per_image": 64,
        "image_token_index": 1001,
    }


def qwen_vl(rng: random.Random, tower: Config) -> Config:
    keys = llama_keys(rng)
    quarter = keys.pop("head_dim") // 8
    shared = {"depth": rng.randint(2, 4), "num_heads": 4, "out_hidden_size": keys["hidden_size"]}
    return keys | {
        "vision_config": {"hidden_size": keys["hidden_size"]} | shared | tower,
        "rope_scaling": {"type": "mrope", "mrope_section": [2 * quarter, quarter, quarter]},
        "vision_start_token_id": 1000,
        "image_token_id": 1001,
    }


# A model type joins the test with one row here: its config, and one narrow choice of LoRA targets.
MODEL_TYPES: dict[str, tuple[Callable[[random.Random], Config], str]] = {
    "llama": (lambda rng: llama_keys(rng) | {"attention_bias": rng.random() < 0.2}, "q_proj v_proj"),
    "mistral": (lambda rng: llama_keys(rng) | window(rng), "q_proj k_proj v_proj o_proj"),
    "mixtral": (lambda rng: llama_keys(rng) | {"num_local_experts": 4, "num_experts_per_tok": 2}, "q_proj v_proj"),
    "qwen2": (llama_keys, "up_proj down_proj"),
    "qwen3": (llama_keys, "q_proj v_proj"),
    "qwen3_moe": (lambda rng: llama_keys(rng) | qwen_experts(rng), "q_proj v_proj"),
    "gemma2": (lambda rng: llama_keys(rng) | window(rng), "q_proj v_proj"),
    "gemma3": (gemma3, "q_proj v_proj"),
    "gemma3_text": (gemma3_text, "q_proj o_proj"),
    "phi3": (
        lambda rng: llama_keys(rng) | window(rng) | {"partial_rotary_factor": rng.choice([1.0, 0.75])},
        "qkv_proj o_proj",
    ),
    "gpt2": (gpt_keys, "c_attn c_proj"),
    "gpt_bigcode": (gpt_keys, "c_attn c_fc"),
    "qwen2_vl": (lambda rng: qwen_vl(rng, {"embed_dim": 320}), "q_proj v_proj"),
    "qwen2_5_vl": (
        lambda rng: qwen_vl(rng, {"hidden_size": 320, "intermediate_size": 1024, "fullatt_block_indexes": [1]}),
        "qkv up_proj",
    ),
}


def lora_flags(rng: random.Random, config: Config, quantized: bool) -> dict[str, object]:
    targets = rng.choice(["all-linear", MODEL_TYPES[config["model_type"]][1]])
    # PEFT refuses dropout on fused experts.
    has_experts = "num_experts_per_tok" in config and targets == "all-linear"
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


def generation_job(seed: int, rng: random.Random, config: Config, flags: Mapping[str, object]) -> RandomJob:
    own = {name: flags[name] for name in ("model_name_or_path", "dtype", "attn_implementation")} | {
        "batch_size": rng.choice([1, 4]),
        "max_new_tokens": rng.choice([2, 12]),
        "do_sample": rng.random() < 0.5,
        "top_p": rng.choice([1.0, 0.9]),
    }
    if rng.random() < 0.3 and own["attn_implementation"] != "flash_attention_2":
        own["cache_implementation"] = "static"
    return RandomJob(seed, config, ["generate", *as_words(own)], rng.choice([96, 512]))


def grpo_job(seed: int, rng: random.Random, config: Config, flags: Mapping[str, object]) -> RandomJob:
    of_rows = ("max_length", "packing", "pad_to_multiple_of", "eval_strategy")
    own = {name: value for name, value in flags.items() if name not in of_rows} | {
        "reward_funcs": "synthetic.reward",
        "per_device_train_batch_size": rng.choice([2, 4]),
        "num_generations": 2,
        "max_completion_length": rng.choice([8, 24]),
        "beta": rng.choice([0.0, 0.04]),
        "num_iterations": rng.choice([1, 1, 2]),
    }
    return RandomJob(seed, config, ["trl", "grpo", *as_words(own)], rng.choice([64, 256]))


def random_job(seed: int) -> RandomJob:
    rng = random.Random(seed)
    model_type = list(MODEL_TYPES)[seed % len(MODEL_TYPES)]
    config = {"model_type": model_type} | MODEL_TYPES[model_type][0](rng)
    has_tower = "vision_config" in config
    is_trl = rng.random() < 0.5 and not model_type.endswith("_vl")  # TRL would need an image processor
    method = rng.choice(["full", "full", "lora", "lora", "qlora"])
    dtype, autocast = rng.choice(
        [("bfloat16", True), ("bfloat16", True), ("bfloat16", False), ("float32", True), ("float32", False)]
    )
    attentions = ["eager", "sdpa", "sdpa"] + ["flash_attention_2"] * (dtype == "bfloat16" or autocast)
    attention = rng.choice(attentions)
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
    }
    if reentrant is not None:
        flags["gradient_checkpointing_kwargs"] = {"use_reentrant": reentrant}
    if method != "full":
        flags |= lora_flags(rng, config, method == "qlora")
    if rng.random() < 0.2:
        flags |= evaluation_flags(rng, is_trl)
    program = ["trl", "sft"] if is_trl else ["python", "run_clm.py"]
    # Adafactor cannot take sharded tensors, and Accelerate looks for a class that Gemma 3's tower lacks.
    can_shard = flags["optim"] != "adafactor" and not has_tower and model_type != "gemma3_text"
    variant = rng.choice(["plain", "plain", "dpo", "fsdp2", "generating", "generating"])
    if has_tower and not is_trl:
        return RandomJob(seed, config, program + as_words(flags), image_size=rng.choice(["224x224", "336x336"]))
    if variant == "generating" and not has_tower:
        return (grpo_job if is_trl else generation_job)(seed, rng, config, flags)
    if variant == "dpo" and is_trl and not has_tower:
        program[1] = "dpo"
        flags = {name: value for name, value in flags.items() if name not in ("packing", "pad_to_multiple_of")}
    elif variant == "fsdp2" and method != "qlora" and not reentrant and can_shard:
        program = launcher(rng, program, reentrant is not None)
    return RandomJob(seed, config, program + as_words(flags))
