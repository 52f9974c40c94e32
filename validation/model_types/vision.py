"""Qwen3-VL, Gemma 4, Mistral 3, LLaVA and Llama 3.2 Vision, each with its language model alone."""

import random
from collections.abc import Callable

from validation.model_types.keys import Config, ModelType, llama_keys, qwen_experts, window

NO_FLASH = ("sdpa", "eager")
TOWER = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 3, "num_attention_heads": 4}
IMAGE_TOKEN = 1001


def around(text: Config, tower: Config, **keys: object) -> Config:
    return {"text_config": text, "vision_config": tower, "tie_word_embeddings": text["tie_word_embeddings"], **keys}


def qwen3_vl_text(rng: random.Random) -> Config:
    keys = llama_keys(rng)
    eighth = keys["head_dim"] // 16
    return keys | {"rope_scaling": {"rope_type": "default", "mrope_section": [4 * eighth, 2 * eighth, 2 * eighth]}}


def qwen3_vl_moe_text(rng: random.Random) -> Config:
    return qwen3_vl_text(rng) | qwen_experts(rng) | {"norm_topk_prob": True}


def with_qwen3_tower(text: Config) -> Config:
    tower = {"depth": 3, "hidden_size": 288, "intermediate_size": 1024, "num_heads": 4, "num_position_embeddings": 256}
    tower |= {"out_hidden_size": text["hidden_size"]}
    deep = {"deepstack_visual_indexes": [0, 1]}
    return around(text, tower | deep, vision_start_token_id=1000, image_token_id=IMAGE_TOKEN)


def gemma4_text(rng: random.Random) -> Config:
    keys = llama_keys(rng) | window(rng)
    edge = {
        "hidden_size_per_layer_input": 128,
        "vocab_size_per_layer_input": keys["vocab_size"],
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": rng.choice([True, False]),
    }
    dense = {
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "use_bidirectional_attention": "vision",
    }
    sparse = dense | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 256}
    layers = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    return keys | layers | {"global_head_dim": 320, "final_logit_softcapping": 30.0} | rng.choice([edge, dense, sparse])


def gemma4(rng: random.Random) -> Config:
    text = gemma4_text(rng)
    is_edge = text["hidden_size_per_layer_input"] > 0
    tower = TOWER | {"num_key_value_heads": 4, "position_embedding_size": 512}
    audio = {"hidden_size": 128, "num_hidden_layers": 2, "output_proj_dims": 192}
    return around(
        text,
        tower | {"use_clipped_linears": is_edge, "standardize": not is_edge},
        audio_config=audio if is_edge else None,
        vision_soft_tokens_per_image=70,
        image_token_id=IMAGE_TOKEN,
    )


def mistral3(rng: random.Random) -> Config:
    text = llama_keys(rng) | {"model_type": "mistral", "sliding_window": None}
    tower = TOWER | {"model_type": "pixtral", "image_size": 1540, "patch_size": 14, "hidden_act": "silu"}
    return around(text, tower, image_token_index=IMAGE_TOKEN)


def llava(rng: random.Random) -> Config:
    tower = TOWER | {"model_type": "clip_vision_model", "image_size": 210, "patch_size": 14}
    return around(llama_keys(rng) | {"model_type": "llama"}, tower, image_token_index=IMAGE_TOKEN)


def mllama_text(rng: random.Random) -> Config:
    own = {"num_hidden_layers": 4, "cross_attention_layers": [1, 3], "tie_word_embeddings": False, "pad_token_id": 0}
    return llama_keys(rng) | own | {"attention_dropout": 0.0, "rope_scaling": {"rope_type": "default"}}


def mllama(rng: random.Random) -> Config:
    tower = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 3, "attention_heads": 4}
    tower |= {"num_global_layers": 1, "vision_output_dim": 768, "image_size": 168}
    return around(mllama_text(rng), tower | {"intermediate_layers_indices": [0, 1]}, image_token_index=IMAGE_TOKEN)


def seeing(config: Callable[[random.Random], Config], *sizes: str, flash: bool = True) -> ModelType:
    model_type = ModelType(config, "up_proj down_proj", image_sizes=sizes, runs_in_trl=False, shards=False)
    return model_type if flash else model_type._replace(attentions=NO_FLASH)


TYPES = {
    "qwen3_vl": seeing(lambda rng: with_qwen3_tower(qwen3_vl_text(rng)), "384x384", "256x256"),
    "qwen3_vl_text": seeing(qwen3_vl_text),
    "qwen3_vl_moe": seeing(lambda rng: with_qwen3_tower(qwen3_vl_moe_text(rng)), "384x384", "256x256")._replace(
        lora_targets="q_proj v_proj"
    ),
    "qwen3_vl_moe_text": seeing(qwen3_vl_moe_text)._replace(lora_targets="q_proj v_proj"),
    "gemma4": seeing(gemma4, "384x384", flash=False)._replace(lora_targets="all-linear"),
    "gemma4_text": ModelType(gemma4_text, attentions=NO_FLASH, shards=False),
    "mistral3": seeing(mistral3, "336x336", "224x224"),
    "ministral3": ModelType(llama_keys),
    "llava": seeing(llava, "336x336"),
    "mllama": seeing(mllama, "336x336", flash=False),
    "mllama_text_model": seeing(mllama_text, flash=False),
}
