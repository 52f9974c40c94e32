"""Runs one launch command for real, and writes what torch's allocator counted. Only the final save is left out."""

import json
import runpy
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

from validation.real import run_clm


def zero_reward(completions: list[Any], **_: Any) -> list[float]:
    """For GRPO, whose memory does not depend on the reward."""
    return [0.0] * len(completions)


def stand_in_for_cuda() -> Any:
    """For a rehearsal on the CPU. It has torch.cuda's own signatures, so a wrong call fails there too."""
    cuda = mock.Mock(spec=torch.cuda)
    answers = {
        "set_per_process_memory_fraction": None,
        "mem_get_info": (2**36, 2**36),
        "get_device_name": "rehearsal",
        "max_memory_allocated": 2**30,
        "max_memory_reserved": 2**31,
    }
    for name, answer in answers.items():
        setattr(cuda, name, mock.create_autospec(getattr(torch.cuda, name), return_value=answer))
    cuda.memory = mock.create_autospec(torch.cuda.memory)
    return cuda


def run_command(command: list[str]) -> None:
    if command[0] == "python":
        run_clm.main(command[2:])
        return
    with mock.patch.object(transformers.Trainer, "save_model"), mock.patch("sys.argv", command[1:]):
        runpy.run_module(f"trl.scripts.{command[1]}", run_name="__main__")


def measure(task: dict[str, Any]) -> dict[str, Any]:
    cuda = torch.cuda if task["device"] == "cuda" else stand_in_for_cuda()
    if task["limit"]:
        cuda.set_per_process_memory_fraction(min(task["limit"] / cuda.mem_get_info()[1], 1.0))
    if task["snapshot"]:
        cuda.memory._record_memory_history(stacks="python")
    outcome, lengths = "ran", [0]

    def note_length(module: Any, inputs: tuple[Any, ...]) -> None:
        if isinstance(module, torch.nn.Embedding):
            lengths.append(inputs[0].shape[-1])

    torch.nn.modules.module.register_module_forward_pre_hook(note_length)
    try:
        run_command(task["command"])
    except torch.cuda.OutOfMemoryError:
        outcome = "oom"
    if task["snapshot"]:
        cuda.memory._dump_snapshot(task["snapshot"])
    return {
        "outcome": outcome,
        "longest_row": max(lengths),
        "card": cuda.get_device_name(),
        "capacity": cuda.mem_get_info()[1],
        "allocated": cuda.max_memory_allocated(),
        "reserved": cuda.max_memory_reserved(),
    }


def main() -> None:
    task = json.load(sys.stdin)
    Path(task["result"]).write_text(json.dumps(measure(task)))


if __name__ == "__main__":
    main()
