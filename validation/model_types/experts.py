"""gpt-oss, DeepSeek, GLM and Llama 4."""

import random

from validation.model_types.keys import Config, ModelType, llama_keys, window


def gpt_oss(rng: random.Random) -> Config:
    keys = llama_keys(rng) | window(rng)
    experts = {"num_local_experts": rng.choice([8, 4]), "num_experts_per_tok": rng.choice([4, 2])}
    return keys | experts | {"intermediate_size": keys["hidden_size"]}


def deepseek_experts(rng: random.Random) -> Config:
    return llama_keys(rng) | {
        "n_routed_experts": 8,
        "num_experts_per_tok": rng.choice([4, 2]),
        "n_group": 2,
        "topk_group": rng.choice([2, 1]),
        "moe_intermediate_size": 64 * rng.randint(2, 6),
        "n_shared_experts": rng.choice([1, 2]),
        "first_k_dense_replace": rng.choice([1, 0]),
    }


def latent(rng: random.Random) -> Config:
    keys = deepseek_experts(rng)
    del keys["head_dim"]
    return keys | {
        "num_key_value_heads": keys["num_attention_heads"],
        "q_lora_rank": rng.choice([192, None]),
        "kv_lora_rank": rng.choice([128, 256]),
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
    }


def glm_latent(rng: random.Random) -> Config:
    return latent(rng) | {"q_lora_rank": 192, "v_head_dim": 192, "first_k_dense_replace": 1}


def indexer(rng: random.Random) -> Config:
    return {"index_n_heads": rng.choice([4, 8]), "index_head_dim": 128, "index_topk": rng.choice([64, 1024])}


def deepseek_v4(rng: random.Random) -> Config:
    keys = deepseek_experts(rng) | indexer(rng)
    for other_models_key in ("intermediate_size", "first_k_dense_replace", "n_group", "topk_group"):
        del keys[other_models_key]
    return keys | {
        "num_hidden_layers": 3,
        "compress_ratios": rng.choice([[0, 128, 4], [4, 4, 128]]),
        "num_hash_layers": 1,
        "num_key_value_heads": 1,
        "head_dim": 256,
        "qk_rope_head_dim": 32,
        "q_lora_rank": 128,
        "o_groups": 2,
        "o_lora_rank": 256,
    }


def llama4_text(rng: random.Random) -> Config:
    keys = llama_keys(rng)
    return keys | {
        "intermediate_size_mlp": 2 * keys["intermediate_size"],
        "num_local_experts": 4,
        "interleave_moe_layer_step": rng.choice([1, 2]),
        "no_rope_layer_interval": 2,
        "attention_chunk_size": rng.choice([8192, 128]),
        "use_qk_norm": rng.choice([True, False]),
    }


def llama4(rng: random.Random) -> Config:
    tower = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 4}
    widths = dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 512)
    return {
        "text_config": llama4_text(rng) | {"tie_word_embeddings": False},
        "vision_config": tower | widths | {"image_size": 112, "patch_size": 14},
        "image_token_index": 1001,
    }


NO_FLASH = ("sdpa", "eager")

TYPES = {
    "gpt_oss": ModelType(gpt_oss, attentions=("eager",)),
    "deepseek_v2": ModelType(lambda rng: latent(rng) | {"q_lora_rank": None}, "q_proj kv_b_proj"),
    "deepseek_v3": ModelType(latent, "kv_b_proj o_proj"),
    "deepseek_v4": ModelType(deepseek_v4, "q_b_proj kv_proj", attentions=("eager",), takes_all_linear=False),
    "glm4_moe": ModelType(lambda rng: deepseek_experts(rng) | {"use_qk_norm": rng.choice([True, False])}),
    "glm4_moe_lite": ModelType(glm_latent, "kv_b_proj o_proj"),
    "glm_moe_dsa": ModelType(lambda rng: glm_latent(rng) | indexer(rng), "kv_b_proj o_proj", attentions=NO_FLASH),
    "llama4": ModelType(
        llama4, attentions=NO_FLASH, image_sizes=("112x112",), runs_in_trl=False, takes_all_linear=False
    ),
    "llama4_text": ModelType(llama4_text, attentions=NO_FLASH, runs_in_trl=False, takes_all_linear=False),
}
