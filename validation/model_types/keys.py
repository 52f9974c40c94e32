"""What the files of this package share."""

import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Config = dict[str, Any]


class ModelType(NamedTuple):
    # Shaped like the real models, and large enough that each tensor of a layer shows. List the usual choice first.
    config: Callable[[random.Random], Config]
    lora_targets: str = "q_proj v_proj"  # one narrow choice, beside all-linear
    attentions: tuple[str, ...] = ("sdpa", "eager", "flash_attention_2")  # that can be traced, the usual one first
    image_sizes: tuple[str, ...] = ()  # with these it is trained by a plain Trainer script, on made-up pixels
    runs_in_trl: bool = True  # not if TRL would need its image processor
    shards: bool = True  # under FSDP2
    takes_all_linear: bool = True  # otherwise PEFT refuses one of its linears
    flags: Mapping[str, object] = {}  # that every job of it needs


def llama_keys(rng: random.Random) -> Config:
    heads, width = rng.choice([8, 4]), rng.choice([64, 96, 128])
    return {
        "vocab_size": rng.choice([2048, 16000, 50304]),
        "hidden_size": heads * width,
        "intermediate_size": 64 * rng.randint(8, 48),
        "num_hidden_layers": rng.randint(2, 3),
        "num_attention_heads": heads,
        "num_key_value_heads": heads // rng.choice([2, 1, 4]),
        "head_dim": width,
        "max_position_embeddings": 4096,
        "tie_word_embeddings": rng.random() < 0.4,
        "attention_dropout": rng.choice([0.0, 0.0, 0.1]),
    }


def window(rng: random.Random) -> Config:
    return {"sliding_window": rng.choice([128, 4096])}


def qwen_experts(rng: random.Random) -> Config:
    return {
        "num_experts": rng.choice([4, 8]),
        "num_experts_per_tok": rng.choice([2, 4]),
        "norm_topk_prob": rng.random() < 0.5,
        "moe_intermediate_size": 64 * rng.randint(2, 12),
        "decoder_sparse_step": rng.choice([1, 1, 2]),
    }
