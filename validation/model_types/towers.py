"""Gemma 3, Qwen2-VL and Qwen2.5-VL."""

import random

from validation.model_types.keys import Config, ModelType, llama_keys
from validation.model_types.llama import gemma3_text

IMAGES = ("224x224", "336x336")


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


TYPES = {
    "gemma3": ModelType(gemma3, image_sizes=IMAGES),
    "qwen2_vl": ModelType(lambda rng: qwen_vl(rng, {"embed_dim": 320}), image_sizes=IMAGES, runs_in_trl=False),
    "qwen2_5_vl": ModelType(
        lambda rng: qwen_vl(rng, {"hidden_size": 320, "intermediate_size": 1024, "fullatt_block_indexes": [1]}),
        "qkv up_proj",
        image_sizes=IMAGES,
        runs_in_trl=False,
    ),
}
