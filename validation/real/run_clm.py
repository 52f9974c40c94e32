"""The Trainer script that willfit assumes, on full blocks of synthetic tokens as run_clm.py makes them."""

import argparse
from typing import Any

import torch
import transformers

from validation.real.images import add_images
from validation.real.synthetic import WORDS


def switch(written: str) -> bool:
    return written.lower() == "true"


def parse(flags: list[str]) -> tuple[argparse.Namespace, Any]:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("model_name_or_path", "dtype", "attn_implementation", "train_file"):
        parser.add_argument(f"--{name}")
    for name in ("use_peft", "use_dora", "load_in_4bit", "use_bnb_nested_quant"):
        parser.add_argument(f"--{name}", nargs="?", const=True, default=False, type=switch)
    for name in ("compute_metrics", "preprocess_logits_for_metrics"):
        parser.add_argument(f"--{name}", default=True, type=switch)
    for name, default in {"block_size": 1024, "lora_r": 16, "lora_alpha": 32, "max_eval_samples": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--lora_dropout", type=float, default=0.05)
    parser.add_argument("--lora_target_modules", nargs="+")
    parser.add_argument("--lora_modules_to_save", nargs="+")
    parser.add_argument("--requires_grad", nargs="+", default=[], metavar="NAME=BOOL")
    job, rest = parser.parse_known_args(flags)
    arguments = transformers.HfArgumentParser(transformers.TrainingArguments)
    return job, arguments.parse_args_into_dataclasses([*rest, "--remove_unused_columns", "false"])[0]


def with_adapters(model: Any, job: argparse.Namespace, training: Any) -> Any:
    import peft

    if job.load_in_4bit:
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    if training.gradient_checkpointing and (training.gradient_checkpointing_kwargs or {}).get("use_reentrant", True):
        model.enable_input_require_grads()  # or no gradient would reach the adapters
    targets = "all-linear" if job.lora_target_modules == ["all-linear"] else job.lora_target_modules
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=job.lora_r,
        lora_alpha=job.lora_alpha,
        lora_dropout=job.lora_dropout,
        target_modules=targets,
        modules_to_save=job.lora_modules_to_save,
        use_dora=job.use_dora,
    )
    return peft.get_peft_model(model, lora)


def main(flags: list[str], image_side: int = 0) -> None:
    job, training = parse(flags)
    options = {"torch_dtype": job.dtype, "attn_implementation": job.attn_implementation}
    if job.load_in_4bit:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_compute_dtype=job.dtype, bnb_4bit_use_double_quant=job.use_bnb_nested_quant
        )
    model = transformers.AutoModelForCausalLM.from_pretrained(job.model_name_or_path, **options)
    for change in job.requires_grad:
        path, _, value = change.partition("=")
        (model if path == "all" else model.get_submodule(path)).requires_grad_(switch(value))
    if job.use_peft:
        model = with_adapters(model, job, training)

    def collate(rows: list[int]) -> dict[str, torch.Tensor]:
        ids = torch.randint(len(WORDS), 1000, (len(rows), job.block_size))
        images = add_images(ids, model.config, image_side)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.clone(), **images}

    def token_ids(logits: Any, labels: torch.Tensor) -> torch.Tensor:
        return (logits[0] if isinstance(logits, tuple) else logits).argmax(-1)

    trainer = transformers.Trainer(
        model=model,
        args=training,
        train_dataset=range(
            training.max_steps * training.gradient_accumulation_steps * training.per_device_train_batch_size
        ),
        eval_dataset=range(job.max_eval_samples),
        data_collator=collate,
        compute_metrics=(lambda predictions: {}) if job.compute_metrics else None,
        preprocess_logits_for_metrics=token_ids if job.preprocess_logits_for_metrics else None,
    )
    trainer.train()
    if training.do_eval:
        trainer.evaluate()
