"""A tokenizer and rows of data that need no network."""

from typing import Any, NamedTuple

import tokenizers
import torch
import transformers

WORDS = ["<pad>", "</s>", "<unk>", "x"]


class Data(NamedTuple):
    tokens: int | None = None  # of a prompt
    image_side: int = 0


def reward(completions: list[Any], **_: Any) -> list[float]:
    return [float(index % 2) for index in range(len(completions))]


def tokenizer(special_tokens: dict[str, int] | None = None, vocabulary: int = 0) -> Any:
    """With `vocabulary`, every id that a model can generate has a word.

    Each letter is a token, and nothing is merged. That still holds when transformers rebuilds the tokenizer as the
    model's own class.
    """
    names = {index: word for word, index in (special_tokens or {}).items()} | dict(enumerate(WORDS))
    ids = {names.get(index, f"w{index}"): index for index in range(max(vocabulary, max(names) + 1))}
    words = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges=[], unk_token="<unk>"))
    words.add_special_tokens(list(special_tokens or {}))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="</s>", model_input_names=["input_ids", "attention_mask"]
    )


def row(trainer: str, tokens: int, index: int = 0) -> dict[str, Any]:
    text = "x" * tokens
    # The shortest prompt is DPO's worst case, since some tensors cover only the completions.
    rows: dict[str, dict[str, Any]] = {
        "sft": {"text": text},
        "dpo": {"prompt": "x", "chosen": text, "rejected": text},
        "kto": {"prompt": "x", "completion": text, "label": index % 2 == 0},
        "reward": {"chosen": text[1:], "rejected": text[1:]},  # longer rows are dropped, end token included
        "grpo": {"prompt": text},
    }
    return rows[trainer]


def add_images(ids: torch.Tensor, config: Any, side: int) -> dict[str, torch.Tensor]:
    """Marks one image in each row, and gives what the model's processor would add. `side` is a multiple of 28."""
    rows, tower = len(ids), config.vision_config
    if config.model_type == "gemma3":
        ids[:, 1 : 1 + config.mm_tokens_per_image] = config.image_token_id
        pixels = torch.zeros(rows, 3, tower.image_size, tower.image_size)
        return {"pixel_values": pixels, "token_type_ids": (ids == config.image_token_id).long()}
    patches = side // tower.patch_size
    ids[:, 0] = config.vision_start_token_id
    ids[:, 1 : 1 + patches**2 // 4] = config.image_token_id
    inputs = {
        "pixel_values": torch.zeros(rows * patches**2, 3 * tower.temporal_patch_size * tower.patch_size**2),
        "image_grid_thw": torch.tensor([[1, patches, patches]] * rows),
    }
    if not transformers.__version__.startswith("4."):
        inputs["mm_token_type_ids"] = (ids == config.image_token_id).int()
    return inputs
