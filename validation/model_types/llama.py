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
    "qwen2_moe": ModelType(lambda rng: llama_keys(rng) | qwen_experts(rng) | {"shared_expert_intermediate_size": 1024}),
    "olmo2": ModelType(llama_keys),
    "olmo3": ModelType(lambda rng: llama_keys(rng) | window(rng) | {"num_hidden_layers": 4}),
    "olmoe": ModelType(
        lambda rng: (
            llama_keys(rng) | {"num_experts": 8, "num_experts_per_tok": rng.choice([4, 2]), "intermediate_size": 256}
        )
    ),
    "granite": ModelType(lambda rng: llama_keys(rng) | {"logits_scaling": 8.0, "residual_multiplier": 0.22}),
    "smollm3": ModelType(lambda rng: llama_keys(rng) | {"no_rope_layer_interval": 2}),
    "glm4": ModelType(llama_keys, "q_proj gate_up_proj"),
    "starcoder2": ModelType(
        lambda rng: (
            llama_keys(rng)
            | window(rng)
            | dict.fromkeys(["residual_dropout", "embedding_dropout"], rng.choice([0.1, 0.0]))
        )
    ),
    "gemma": ModelType(llama_keys),
    "gemma2": ModelType(lambda rng: llama_keys(rng) | window(rng)),
    # Accelerate looks for a class of the tower's that the model lacks.
    "gemma3_text": ModelType(gemma3_text, "q_proj o_proj", shards=False),
    "phi3": ModelType(
        lambda rng: llama_keys(rng) | window(rng) | {"partial_rotary_factor": rng.choice([1.0, 0.75])},
        "qkv_proj o_proj",
    ),
}
