"""What each model's processor would add to a batch that has one square image in each row."""

import math
from typing import Any

import torch
import transformers

Inputs = dict[str, torch.Tensor]


def mark(ids: torch.Tensor, config: Any, tokens: int) -> torch.Tensor:
    ids[:, 1 : 1 + tokens] = config.image_token_id
    return ids == config.image_token_id


def qwen(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    rows, tower = len(ids), config.vision_config
    patches = side // tower.patch_size
    ids[:, 0] = config.vision_start_token_id
    is_image = mark(ids, config, patches**2 // 4)
    inputs = {
        "pixel_values": torch.zeros(rows * patches**2, 3 * tower.temporal_patch_size * tower.patch_size**2),
        "image_grid_thw": torch.tensor([[1, patches, patches]] * rows),
    }
    return inputs if transformers.__version__.startswith("4.") else inputs | {"mm_token_type_ids": is_image.int()}


def gemma3(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    side, is_image = config.vision_config.image_size, mark(ids, config, config.mm_tokens_per_image)
    return {"pixel_values": torch.zeros(len(ids), 3, side, side), "token_type_ids": is_image.long()}


def gemma4(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    tower, most = config.vision_config, config.vision_soft_tokens_per_image
    along, patches = math.isqrt(most) * tower.pooling_kernel_size, most * tower.pooling_kernel_size**2
    places = [[x, y] for y in range(along) for x in range(along)] + [[-1, -1]] * (patches - along**2)
    return {
        "pixel_values": torch.zeros(len(ids), patches, 3 * tower.patch_size**2),
        "image_position_ids": torch.tensor([places] * len(ids)),
        "mm_token_type_ids": mark(ids, config, math.isqrt(most) ** 2).int(),
    }


def with_known_mask(pooler: Any, args: Any, result: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Gemma 4's pooler marks a square image's tokens from weights that are too large to compute here."""
    states, mask = result
    rows, most = mask.shape
    return states, (torch.arange(most) < math.isqrt(most) ** 2).repeat(rows, 1)


def mistral3(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    mark(ids, config, (side // (config.vision_config.patch_size * config.spatial_merge_size)) ** 2)
    return {
        "pixel_values": torch.zeros(len(ids), 3, side, side),
        "image_sizes": torch.tensor([[side, side]] * len(ids)),
    }


def llama4(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    tower, side = config.vision_config, config.vision_config.image_size
    mark(ids, config, int(side // tower.patch_size * tower.pixel_shuffle_ratio) ** 2)
    return {"pixel_values": torch.zeros(len(ids), 3, side, side)}


def llava(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    side = config.vision_config.image_size
    mark(ids, config, (side // config.vision_config.patch_size) ** 2)
    return {"pixel_values": torch.zeros(len(ids), 3, side, side)}


def mllama(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    rows, tiles, side = len(ids), config.vision_config.max_num_tiles, config.vision_config.image_size
    mark(ids, config, 1)
    return {
        "pixel_values": torch.zeros(rows, 1, tiles, 3, side, side),
        "aspect_ratio_ids": torch.ones(rows, 1, dtype=torch.long),
        "aspect_ratio_mask": torch.ones(rows, 1, tiles, dtype=torch.long),
        "cross_attention_mask": torch.ones(*ids.shape, 1, tiles, dtype=torch.long),
    }


def add_images(ids: torch.Tensor, config: Any, side: int) -> Inputs:
    """Marks the images' tokens in `ids`. `side` is a whole number of tokens, or 0 for text alone."""
    processors = {
        "gemma3": gemma3,
        "gemma4": gemma4,
        "llama4": llama4,
        "llava": llava,
        "mistral3": mistral3,
        "mllama": mllama,
    }
    return processors.get(config.model_type, qwen)(ids, config, side) if side else {}
