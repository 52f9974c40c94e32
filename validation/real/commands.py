"""Runs a job's launch command in this process, on a model that is built instead of loaded."""

import argparse
import contextlib
import functools
import importlib
import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

from validation.real import images, run_clm, synthetic

STEPS = 2  # optimizer state appears during the first


def run_trl(trainer: str, flags: list[str], folder: Path, data: synthetic.Data) -> None:
    """The script behind a `trl` command runs unchanged. Its tokenizer, its data and saving are replaced."""
    import datasets

    script = importlib.import_module(f"trl.scripts.{trainer}")
    parser = script.make_parser()
    if strange := [
        word for word in flags if word.startswith("--") and word.partition("=")[0] not in parser._option_string_actions
    ]:
        raise ValueError(f"this release of trl {trainer} has no {' '.join(strange)}")  # it would drop them
    given = parser.parse_args(flags)
    count = max(
        STEPS * given.gradient_accumulation_steps * given.per_device_train_batch_size, given.per_device_eval_batch_size
    )
    tokens = data.tokens or getattr(given, "max_seq_length", None) or given.max_length
    if getattr(given, "packing", False):  # two documents a row, each with its end token, or no mask would be needed
        count, tokens = 2 * count, tokens // 2 - 1
    rows = datasets.Dataset.from_list([synthetic.row(trainer, tokens, index) for index in range(count)])
    tokenizer = synthetic.tokenizer()
    datasets.disable_progress_bars()
    with (
        mock.patch.object(transformers.AutoTokenizer, "from_pretrained", return_value=tokenizer),
        mock.patch.object(transformers.AutoProcessor, "from_pretrained", return_value=tokenizer),
        mock.patch.object(transformers.Trainer, "save_model"),
        mock.patch.dict(sys.modules, {"synthetic": synthetic}),  # for --reward_funcs synthetic.reward
        mock.patch("trl.trainer.dpo_trainer.hash_module", return_value="", create=True),  # it reads the weights
        mock.patch("datasets.load_dataset", return_value=datasets.DatasetDict(train=rows, test=rows)),
        mock.patch("datasets.config.HF_DATASETS_CACHE", str(folder)),
        mock.patch("sys.argv", [script.__file__, *flags]),
    ):
        runpy.run_path(str(script.__file__), run_name="__main__")


def run_generate(flags: list[str], data: synthetic.Data, enter: Callable[[str], None]) -> None:
    parser = argparse.ArgumentParser(prog="generate", allow_abbrev=False)
    for name in ("model_name_or_path", "attn_implementation", "cache_implementation"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--do_sample", type=json.loads, default=False)
    parser.add_argument("--top_p", type=float, default=1.0)
    for name, default in {"batch_size": 1, "max_new_tokens": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    job = parser.parse_args(flags)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        job.model_name_or_path, torch_dtype=job.dtype, attn_implementation=job.attn_implementation
    )
    phases = iter(["prefill"])
    model.register_forward_pre_hook(lambda *_: enter(next(phases, "decode")))
    enter("prefill")
    ids = torch.full((job.batch_size, data.tokens or 512), synthetic.WORDS.index("x"))
    pixels = images.add_images(ids, model.config, data.image_side)
    model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=job.max_new_tokens,
        eos_token_id=None,
        do_sample=job.do_sample,
        top_p=job.top_p,
        disable_compile=True,
        cache_implementation=job.cache_implementation,
        **pixels,
    )


def run(
    command: list[str], data: synthetic.Data, model: Path, build: Callable[..., Any], enter: Callable[[str], None]
) -> None:
    """`command` is `trl` with sft, dpo, kto, reward or grpo, `python SCRIPT ...` or `generate ...`."""
    first_flag = next((i for i, word in enumerate(command) if word.startswith("--")), len(command))
    program = [word for word in command[:first_flag] if "=" not in word]
    flags = [*command[first_flag:], "--model_name_or_path", str(model)]
    # GRPO generates again only after it has used its completions this often.
    iterations = int(flags[flags.index("--num_iterations") + 1]) if "--num_iterations" in flags else 1
    training = [
        "--output_dir",
        str(model / "out"),
        "--use_cpu",
        "true",
        "--max_steps",
        str(STEPS * iterations),
        "--save_strategy",
        "no",
        "--report_to",
        "none",
        "--disable_tqdm",
        "true",
    ]
    with contextlib.ExitStack() as stack:
        for loader in (
            transformers.AutoModelForCausalLM,
            transformers.AutoModelForImageTextToText,
            transformers.PreTrainedModel,
        ):
            stack.enter_context(mock.patch.object(loader, "from_pretrained", build))
        scorer = functools.partial(build, kind=transformers.AutoModelForSequenceClassification)
        stack.enter_context(
            mock.patch.object(transformers.AutoModelForSequenceClassification, "from_pretrained", scorer)
        )
        if program == ["generate"]:
            run_generate(flags, data, enter)
        elif program[:1] == ["trl"] and program[1:] in (["sft"], ["dpo"], ["kto"], ["reward"], ["grpo"]):
            run_trl(program[1], ["--dataset_name", "synthetic", *flags, *training], model, data)
        elif program[:1] == ["python"]:
            run_clm.main(flags + training, data.image_side)
        else:
            raise NotImplementedError(f"the tracer cannot run '{' '.join(program)}'")
