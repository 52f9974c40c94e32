"""Llama, and the text models that have its keys."""

import random

from validation.model_types.keys import Config, ModelType, llama_keys, qwen_experts, window


def gemma3_text(rng: random.Random) -> Config:
    return llama_keys(rng) | window(rng) | {"sliding_window_pattern": 2}


TYPES = {
    "llama": ModelType(lambda rng: llama_keys(rng) | {"attention_bias": rng.random() < 0.2}),
    "mistral": ModelType(lambda rng: llama_keys(rng) | window(rng), "q_proj k_proj v_proj o_proj"),
    "mixtral": ModelType(lambda rng: llama_keys(rng) | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen2": ModelType(llama_keys, "up_proj down_proj"),
    "qwen3": ModelType(llama_keys),
    "qwen3_moe": ModelType(lambda rng: llama_keys(rng) | qwen_experts(rng)),
    "gemma2": ModelType(lambda rng: llama_keys(rng) | window(rng)),
    # Accelerate looks for a class of the tower's that the model lacks.
    "gemma3_text": ModelType(gemma3_text, "q_proj o_proj", shards=False),
    "phi3": ModelType(
        lambda rng: llama_keys(rng) | window(rng) | {"partial_rotary_factor": rng.choice([1.0, 0.75])},
        "qkv_proj o_proj",
    ),
}
