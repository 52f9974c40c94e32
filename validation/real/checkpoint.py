"""Writes what a measured job reads from disk: a checkpoint with random weights, its tokenizer, and rows of data.

It runs as a program of its own, so that the measuring process never holds a CUDA context.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from validation.real import models, synthetic

VISION_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
VISION_TEMPLATE = (
    "{% for message in messages %}{% for part in message['content'] %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part['type'] == 'image' else part['text'] }}"
    "{% endfor %}{% endfor %}"
)


def write_tokenizer(config: dict[str, Any], folder: Path) -> None:
    special = {token: config[key] for key, token in VISION_TOKENS.items() if key in config}
    tokenizer = synthetic.tokenizer(special, config["vocab_size"])
    if not special:
        tokenizer.save_pretrained(folder)
        return
    # The processor accepts only its own class of tokenizer.
    tokenizer = transformers.Qwen2TokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, **tokenizer.special_tokens_map, unk_token="<unk>"
    )
    parts = {
        "image_processor": transformers.Qwen2VLImageProcessor(),
        "video_processor": transformers.Qwen2VLVideoProcessor(),
    }
    transformers.Qwen2_5_VLProcessor(tokenizer=tokenizer, chat_template=VISION_TEMPLATE, **parts).save_pretrained(
        folder
    )


def write_model(config: dict[str, Any], folder: Path, device: str) -> None:
    models.write_config(config, folder)
    loaded = transformers.AutoConfig.from_pretrained(folder)
    auto = transformers.AutoModelForImageTextToText if "vision_config" in config else transformers.AutoModelForCausalLM
    with torch.device(device):
        model = auto.from_config(loaded, torch_dtype=loaded.torch_dtype)
    model.save_pretrained(folder)
    write_tokenizer(config, folder)


def write_data(data: dict[str, Any], folder: Path) -> None:
    import datasets

    row = synthetic.row(data["kind"], data["tokens"])
    if side := data.get("image_side"):
        from PIL import Image

        row = {"images": [Image.new("RGB", (side, side))], "messages": [{"role": "user", "content": row["text"]}]}
    folder.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_list([row] * data["rows"]).to_parquet(folder / "train.parquet")


def main() -> None:
    task = json.load(sys.stdin)
    model = Path(task["model_folder"])
    if not (model / "complete").exists():
        write_model(task["config"], model, task["device"])
        (model / "complete").touch()
    if task["data"]:
        write_data(task["data"], Path(task["data_folder"]))


if __name__ == "__main__":
    main()
