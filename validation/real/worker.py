"""Reads one job a line, and writes one result a line. Each job runs in a fork, so that none can disturb the next."""

import faulthandler
import gc
import importlib.util
import json
import multiprocessing
import os
import sys
import traceback
import warnings
from multiprocessing.connection import Connection

import torch
import transformers

from validation.real import tracer
from validation.real.hollow import FAKE_KEY

# Imported once, and before any trace, so that their own tensors are not counted.
PRELOADED = [
    "peft",
    "bitsandbytes",
    "datasets",
    "trl.trainer.sft_trainer",
    "trl.trainer.dpo_trainer",
    "trl.trainer.grpo_trainer",
]


def prepare_for_forks() -> None:
    """What every job would do alike is done once. It takes longer than a trace."""
    for name in PRELOADED:
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)
    if importlib.util.find_spec("transformers.conversion_mapping"):  # PEFT has it compile a thousand patterns
        importlib.import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("llama")
    FAKE_KEY.register_new_ops()
    gc.collect()
    gc.freeze()  # or Trainer's own collection would walk, and so copy, every page of the stack


def answer(line: str, pipe: Connection) -> None:
    try:
        pipe.send(tracer.trace(json.loads(line)))
    except (Exception, SystemExit):
        pipe.send({"error": traceback.format_exc()})


def main() -> None:
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the frameworks print must not mix with results
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    faulthandler.enable()
    prepare_for_forks()
    for line in sys.stdin:
        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=answer, args=(line, theirs))
        child.start()
        theirs.close()
        try:
            result = ours.recv()
        except EOFError:
            result = {"crashed": True}
        child.join()
        print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    main()
