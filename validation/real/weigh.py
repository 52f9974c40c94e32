"""Writes and loads small quantised checkpoints, and steps optimizers. Prints the bytes that each holds."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from validation.real.ledger import round_up

Model = transformers.AutoModelForCausalLM


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if is_traceable_wrapper_subclass(value):
            yield from tensors_in([getattr(value, name) for name in value.__tensor_flatten__()[0]])
        else:
            yield value
        yield from tensors_in(getattr(value, "quant_state", None))
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
    elif type(value).__name__ == "QuantState":
        yield from tensors_in(vars(value))


def weigh(value: Any) -> int:
    storages = [tensor.untyped_storage() for tensor in tensors_in(value)]
    return sum({storage.data_ptr(): round_up(storage.nbytes()) for storage in storages}.values())


def save_bitsandbytes(model: Any, folder: str, options: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        packing = transformers.BitsAndBytesConfig(load_in_4bit=True, **options)
        Model.from_pretrained(plain, quantization_config=packing).save_pretrained(folder)


def save_compressed(model: Any, folder: str, options: dict[str, Any]) -> None:
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    groups = {options["preset"]: ["Linear"]}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=options["ignore"]))
    for name, parameter in model.named_parameters():
        if name.endswith("scale"):
            parameter.data.fill_(1)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)


def save_float8(model: Any, folder: str, options: dict[str, Any]) -> None:
    """transformers chooses the modules and the shapes of their scales."""
    from transformers.integrations import replace_with_fp8_linear

    model.config.quantization_config = packing = transformers.FineGrainedFP8Config(**options)
    replace_with_fp8_linear(model, packing.modules_to_not_convert, packing, pre_quantized=True)
    model.to_empty(device="cpu").save_pretrained(folder)


SAVERS: dict[str, Callable[[Any, str, dict[str, Any]], None]] = {
    "bitsandbytes": save_bitsandbytes,
    "compressed-tensors": save_compressed,
    "fp8": save_float8,
}


def checkpoint(model: Any, method: str, options: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        SAVERS[method](model, folder, options)
        if method != "fp8":  # the CPU would unpack it
            model = Model.from_pretrained(folder, dtype=torch.bfloat16)
        if method == "compressed-tensors":
            model(torch.ones(1, 2, dtype=torch.long))
        config = json.loads(Path(folder, "config.json").read_text())
        return {"config": config, "bytes": weigh([*model.parameters(), *model.buffers()])}


def optimizer_state(model: Any, name: str) -> dict[str, Any]:
    arguments = transformers.TrainingArguments(optim=name, use_cpu=True)
    kind, options = transformers.Trainer.get_optimizer_cls_and_kwargs(arguments, model)
    optimizer = kind(model.parameters(), **options)
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    with torch.compiler.set_stance("force_eager"):
        optimizer.step()
    moments = [value for state in optimizer.state.values() for key, value in state.items() if key != "step"]
    return {"config": model.config.to_diff_dict(), "bytes": weigh(moments)}


def main() -> None:
    task = json.load(sys.stdin)
    config = transformers.AutoConfig.for_model(**task["model"])
    readings = []
    for method, options in task["cases"]:
        model = Model.from_config(type(config).from_dict(config.to_dict()), dtype=torch.bfloat16)
        readings.append(checkpoint(model, method, options) if method in SAVERS else optimizer_state(model, method))
    print(json.dumps(readings))


if __name__ == "__main__":
    main()
