"""FSDP2 for the tracer: Accelerate's own set-up, as the first rank of a process group that only pretends."""

import argparse
import contextlib
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import accelerate
import torch
import torch.distributed
import transformers
from accelerate.utils import fsdp_utils
from torch.distributed.fsdp._fully_shard import _fsdp_collectives, _fsdp_param
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.testing._internal.distributed.fake_pg import FakeStore

from validation.real.hollow import FAKE, without
from validation.real.ledger import Ledger


def split_launcher(command: list[str]) -> tuple[argparse.Namespace | None, list[str]]:
    """The flags of `accelerate launch`, and the command that it starts."""
    if command[:2] != ["accelerate", "launch"]:
        return None, command
    parser = argparse.ArgumentParser(prog="accelerate launch", allow_abbrev=False)
    parser.add_argument("--num_processes", type=int, required=True)
    parser.add_argument("--use_fsdp", action="store_true", required=True)
    parser.add_argument("--fsdp_version", choices=["2"], required=True)
    parser.add_argument("--fsdp_auto_wrap_policy", default="NO_WRAP")
    parser.add_argument("--fsdp_reshard_after_forward", default="true")
    parser.add_argument("--fsdp_activation_checkpointing", default="false")
    parser.add_argument("-m", action="store_true")
    parser.add_argument("program", nargs=argparse.REMAINDER)
    launch = parser.parse_args(command[2:])
    script, *flags = launch.program
    return launch, (["trl", script.removeprefix("trl.scripts.")] if launch.m else ["python", script]) + flags


def shard(model: Any, launch: argparse.Namespace, in_bf16: bool) -> Any:
    """Gives a stand-in for the Accelerator that would have done it."""
    plugin = accelerate.FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy=launch.fsdp_auto_wrap_policy,
        reshard_after_forward=launch.fsdp_reshard_after_forward == "true",
        cpu_ram_efficient_loading=False,
    )
    if in_bf16:
        plugin.set_mixed_precision("bf16")
    accelerator = types.SimpleNamespace(
        state=types.SimpleNamespace(fsdp_plugin=plugin),
        mixed_precision="bf16" if in_bf16 else "no",
        device=torch.device("cpu"),
        is_main_process=True,
        is_fsdp2=True,
    )
    plugin.set_auto_wrap_policy(model)
    if launch.fsdp_activation_checkpointing == "true":
        fsdp_utils.fsdp2_apply_ac(accelerator, model)
    fsdp_utils.fsdp2_prepare_model(accelerator, model)
    return accelerator


def stand_ins(ledger: Ledger) -> list[Any]:
    real_propagate = ShardingPropagator._propagate_tensor_meta_non_cached

    def propagate(*args: Any) -> Any:
        """DTensor works out each result's shape on fake tensors of the whole size, which take no memory."""
        with without(FAKE):
            return real_propagate(*args)

    collectives = ["all_gather_into_tensor", "all_gather_single", "reduce_scatter_tensor", "reduce_scatter_single"]
    idle: dict[str, Any] = dict.fromkeys(collectives, lambda *args, **kwargs: None)
    patches: list[Any] = [
        mock.patch.object(ShardingPropagator, "_propagate_tensor_meta_non_cached", propagate),
        # A hollow storage cannot be resized, written or read.
        mock.patch.multiple(_fsdp_param, alloc_storage=ledger.refill, free_storage=ledger.empty),
        mock.patch.multiple(torch.distributed, create=True, **idle),
    ]
    for name in {"all_gather_copy_in_cuda", "all_gather_copy_in_default"} & vars(_fsdp_collectives).keys():
        # Its two results share one storage, which shape inference would not know.
        patches.append(mock.patch.object(torch.ops.fsdp, "all_gather_copy_in", getattr(_fsdp_collectives, name)))
    return patches


@contextlib.contextmanager
def as_first_rank(launch: argparse.Namespace, ledger: Ledger) -> Iterator[None]:
    real_train = transformers.Trainer.train

    def train(trainer: Any, **options: Any) -> None:
        with without(FAKE):
            torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=launch.num_processes)
            mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (launch.num_processes,))
        with mock.patch("torch.distributed.fsdp._fully_shard._fsdp_init.init_device_mesh", return_value=mesh):
            accelerator = shard(trainer.model, launch, trainer.args.bf16)
        trainer.accelerator.no_sync = lambda model: accelerate.Accelerator.no_sync(accelerator, model)
        real_train(trainer, **options)

    with contextlib.ExitStack() as stack:
        for patch in [mock.patch.object(transformers.Trainer, "train", train), *stand_ins(ledger)]:
            stack.enter_context(patch)
        yield
