"""Linear attention and Mamba. Their optional kernels need a card, so these trace the PyTorch fallback."""

import random

from validation.model_types.keys import Config, ModelType, llama_keys, qwen_experts


def delta_keys(rng: random.Random) -> Config:
    key_heads, width = rng.choice([4, 2]), rng.choice([128, 64])
    return llama_keys(rng) | {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "head_dim": 128,
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": key_heads * rng.choice([2, 1]),
        "linear_key_head_dim": width,
        "linear_value_head_dim": rng.choice([128, 64]),
    }


def qwen3_5_text(rng: random.Random) -> Config:
    return delta_keys(rng) | {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [6, 5, 5]}
    }


def shared_experts(rng: random.Random) -> Config:
    return qwen_experts(rng) | {
        "decoder_sparse_step": 1,
        "norm_topk_prob": True,
        "shared_expert_intermediate_size": 384,
    }


def with_tower(text: Config) -> Config:
    tower = {"depth": 2, "hidden_size": 256, "intermediate_size": 1024, "num_heads": 4}
    return {
        "text_config": text,
        "vision_config": tower | {"out_hidden_size": text["hidden_size"]},
        "tie_word_embeddings": text["tie_word_embeddings"],
        "vision_start_token_id": 1000,
        "image_token_id": 1001,
    }


def nemotron_h(rng: random.Random) -> Config:
    keys = llama_keys(rng)
    del keys["num_hidden_layers"]
    return keys | {
        "hybrid_override_pattern": rng.choice(["M-*EM", "M*-M-", "MEME*"]),
        "tie_word_embeddings": False,
        "mamba_num_heads": 16,
        "mamba_head_dim": rng.choice([64, 80]),
        "n_groups": rng.choice([4, 2]),
        "n_routed_experts": 8,
        "moe_intermediate_size": 448,
        "moe_shared_expert_intermediate_size": 896,
        "moe_latent_size": rng.choice([None, 256]),
    }


def granite_hybrid(rng: random.Random) -> Config:
    keys = llama_keys(rng)
    del keys["head_dim"]
    return keys | {
        "num_hidden_layers": 3,
        "layer_types": ["mamba", "attention", "mamba"],
        "intermediate_size": 256,
        "shared_intermediate_size": keys["intermediate_size"],
        "num_local_experts": rng.choice([8, 0]),
        "mamba_n_heads": keys["hidden_size"] // 32,
        "mamba_d_state": 128,
        "position_embedding_type": rng.choice(["nope", "rope"]),
    }


IMAGES = ("256x256", "384x384")
DELTA_TARGETS = "q_proj v_proj in_proj_qkv"

TYPES = {
    "granitemoehybrid": ModelType(granite_hybrid, "q_proj in_proj"),
    "nemotron_h": ModelType(nemotron_h, "q_proj in_proj up_proj down_proj", takes_all_linear=False),
    "qwen3_5": ModelType(lambda rng: with_tower(qwen3_5_text(rng)), image_sizes=IMAGES, runs_in_trl=False),
    "qwen3_5_moe": ModelType(
        lambda rng: with_tower(qwen3_5_text(rng) | shared_experts(rng)), image_sizes=IMAGES, runs_in_trl=False
    ),
    "qwen3_5_moe_text": ModelType(lambda rng: qwen3_5_text(rng) | shared_experts(rng), DELTA_TARGETS),
    "qwen3_5_text": ModelType(qwen3_5_text, DELTA_TARGETS),
    "qwen3_next": ModelType(lambda rng: delta_keys(rng) | shared_experts(rng)),
}
