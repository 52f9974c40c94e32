"""Writes a live `Trainer` out as the script that would have made it. The core reads that like any other script."""

import dataclasses
import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from willfit.errors import NotModelledError
from willfit.inputs.documents import Document
from willfit.inputs.sources import Sources

SCRIPT = "live_trainer.py"
MOST_ROWS = 10_000
# What the libraries work out from other fields, what the script says in another way, and the choice of device.
LEFT_OUT = {
    *("accelerator_config", "deepspeed", "generation_batch_size", "model_init_kwargs", "no_cuda", "use_cpu"),
    *("base_model_name_or_path", "peft_type", "peft_version", "runtime_config", "quant_method"),
}


class LiveSources(Sources):
    """This machine, with the script and the model's config held in memory."""

    def __init__(self, script: str, model: Any) -> None:
        super().__init__()
        self.script_text = lambda path: script if path == SCRIPT else None  # type: ignore[assignment]
        self.config = json.loads(model.config.to_json_string(use_diff=False))
        self.config.pop("quantization_config", None)

    def local_model(self, name: str) -> Document:
        return Document(name, self.config)


def literal(value: object) -> object:
    def simplify(other: object) -> object:
        return sorted(other) if isinstance(other, set) else str(other).removeprefix("torch.")

    return json.loads(json.dumps(value, default=simplify))


def call(name: str, *first: str, **keywords: object) -> str:
    return f"{name}({', '.join([*first, *(f'{key}={literal(value)!r}' for key, value in keywords.items())])})"


def library_class(config: object) -> type:
    """A user's subclass stands for the library's class that it extends."""
    return next(kind for kind in type(config).__mro__ if kind.__module__.startswith(("transformers.", "trl.", "peft.")))


def chosen_fields(config: Any) -> dict[str, object]:
    """Those that differ from their defaults. The hub's, which hold a token, say nothing of memory."""
    values = config.to_dict()
    fields = [field for field in dataclasses.fields(library_class(config)) if field.init and field.name in values]
    chosen = {field.name: values[field.name] for field in fields if values[field.name] != field.default}
    return {name: value for name, value in chosen.items() if name not in LEFT_OUT and "hub_" not in name}


def loading_lines(model: Any) -> list[str]:
    config = model.config
    own_dtype = literal(model.get_input_embeddings().weight.dtype)
    keywords: dict[str, object] = {"torch_dtype": own_dtype, "attn_implementation": config._attn_implementation}
    if len(set(getattr(model, "hf_device_map", {}).values())) > 1:
        keywords["device_map"] = "auto"
    words, after = [repr(config.name_or_path or config.model_type)], []
    if quantization := getattr(config, "quantization_config", None):
        fields = quantization.to_dict()
        kept = {key: value for key, value in fields.items() if key.startswith(("load_in", "bnb_4bit"))}
        words.append(f"quantization_config={call(f'transformers.{type(quantization).__name__}', **kept)}")
        loaded_as = literal(vars(config).get("dtype") or vars(config).get("torch_dtype") or own_dtype)
        if own_dtype == "float32" != loaded_as:
            keywords["torch_dtype"] = loaded_as
            after.append("model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)")
    return [f"model = {call('transformers.AutoModelForCausalLM.from_pretrained', *words, **keywords)}", *after]


def change_lines(model: Any) -> list[str]:
    lines = []
    if adapters := getattr(model, "peft_config", None):
        adapter = next(iter(adapters.values()))
        made = call(f"peft.{library_class(adapter).__name__}", **chosen_fields(adapter))
        lines.append(f"model = peft.get_peft_model(model, {made})")
    checkpointed = (module for module in model.modules() if getattr(module, "gradient_checkpointing", False))
    if (module := next(checkpointed, None)) is not None:
        options = getattr(getattr(module, "_gradient_checkpointing_func", None), "keywords", {})
        lines.append(call("model.gradient_checkpointing_enable", gradient_checkpointing_kwargs=options))
    if getattr(model.config, "use_cache", None) is False:
        lines.append("model.config.use_cache = False")
    return lines


def as_script(args: Any, model: Any) -> str:
    if "unsloth" in sys.modules:
        raise NotModelledError("Unsloth rewrites a live Trainer. Give its script or notebook to willfit check")
    if not getattr(model, "can_generate", bool)() or model.config.is_encoder_decoder:
        raise NotModelledError(f"{type(model).__name__} is not a causal language model of transformers")
    kind = library_class(args)
    library = kind.__module__.partition(".")[0]
    trainer = f"trl.{kind.__name__.removesuffix('Config')}Trainer" if library == "trl" else "transformers.Trainer"
    fields = chosen_fields(args)
    if plugin := getattr(args, "deepspeed_plugin", None):
        fields["deepspeed"] = plugin.deepspeed_config
    lines = [
        "import peft, transformers, trl",
        *loading_lines(model),
        *change_lines(model),
        f"args = {call(f'{library}.{kind.__name__}', **fields)}",
        f"{trainer}(model=model, args=args).train()",
    ]
    return "\n".join(lines) + "\n"


def launch_command(args: Any) -> list[str]:
    """`accelerate launch` hands its FSDP config on as variables, named as its flags are."""
    if args.world_size == 1:
        return ["python", SCRIPT]
    on_node = int(os.environ.get("LOCAL_WORLD_SIZE", args.world_size))
    words = [
        "accelerate",
        "launch",
        f"--num_processes={args.world_size}",
        f"--num_machines={args.world_size // on_node}",
    ]
    if os.environ.get("ACCELERATE_USE_FSDP") == "true" and not args.fsdp:
        words += [
            "--use_fsdp",
            *(f"--{name.lower()}={value}" for name, value in os.environ.items() if name.startswith("FSDP_")),
        ]
    return [*words, SCRIPT]


def longest_row(dataset: Any) -> int | None:
    """Of rows spread evenly over a data set that is tokenized. One that streams is left unread."""
    if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__") or len(dataset) == 0:
        return None
    first = dataset[0]
    if not isinstance(first, Mapping) or "input_ids" not in first:
        return None
    stride = -(-len(dataset) // MOST_ROWS)
    return max(len(dataset[index]["input_ids"]) for index in range(0, len(dataset), stride))
