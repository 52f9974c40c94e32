"""A tokenizer and rows of data that need no network."""

from typing import Any, NamedTuple

import tokenizers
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
