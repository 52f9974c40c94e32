"""Traces one job: the real Trainer, Accelerate, PEFT and autograd, on hollow tensors."""

import contextlib
import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import accelerate.data_loader
import numpy
import torch
import transformers

from validation.real import commands, models, scratch, sharded, synthetic
from validation.real.cuda_rules import cuda_rules
from validation.real.hollow import FAKE, HollowKernels, mapped, without
from validation.real.ledger import Ledger, round_up


def in_phase(ledger: Ledger, method: Callable[..., Any], during: str, after: Callable[[], str]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if ledger.phase == "eval":
            return method(*args, **kwargs)
        ledger.enter(during)
        result = method(*args, **kwargs)
        ledger.enter(after())
        return result

    return call


@contextlib.contextmanager
def watching_trainer(ledger: Ledger) -> Iterator[None]:
    """Tells the ledger which phase Trainer is in, and counts a batch only once it is sent to the card."""
    real_train = transformers.Trainer.train
    loader = torch.utils.data.dataloader._BaseDataLoaderIter
    real_next = loader.__next__

    def to_card(batch: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(batch, list):  # GRPO's prompts
            return batch
        return {name: value.clone() if torch.is_tensor(value) else value for name, value in batch.items()}

    def on_host(iterator: Any) -> Any:
        with without(FAKE):
            return real_next(iterator)

    def to_numpy(value: Any) -> Any:
        """Predictions leave the card here, and nothing done to them afterwards counts."""
        return mapped(value, torch.Tensor, lambda tensor: numpy.broadcast_to(0.0, tuple(tensor.shape)))

    def train(trainer: Any, **options: Any) -> None:
        if trainer.args.fp16:
            raise NotImplementedError("fp16 needs CUDA's gradient scaler, which is not reproduced")
        trainer.use_cpu_amp = False  # on CUDA only Accelerate's autocast is used
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.compute_loss = in_phase(ledger, trainer.compute_loss, "forward", lambda: "backward")
        trainer.training_step = in_phase(
            ledger,
            trainer.training_step,
            "forward",
            lambda: "optimizer" if trainer.accelerator.sync_gradients else "backward",
        )
        if hasattr(trainer, "num_generations"):
            trainer.model.generate = in_phase(ledger, trainer.model.generate, "rollout", lambda: "score")
        trainer.evaluate = in_phase(ledger, trainer.evaluate, "eval", lambda: "after eval")
        ledger.restart_peaks()
        ledger.enter("forward")
        real_train(trainer, **options)

    with (
        mock.patch.object(transformers.Trainer, "train", train),
        mock.patch.object(accelerate.data_loader, "send_to_device", to_card),
        mock.patch.object(loader, "__next__", on_host),
        mock.patch("transformers.trainer_pt_utils.nested_numpify", to_numpy),
    ):
        yield


def run(job: dict[str, Any], ledger: Ledger, real_values: bool) -> None:
    def build(folder: str, **options: Any) -> Any:
        model = models.build(folder, real_values, **options)
        for tensor in [*model.parameters(), *model.buffers()]:
            ledger.adopt(tensor, "weight")
        ledger.restart_peaks()
        return model

    data = synthetic.Data(job["tokens"], job["image_side"])
    launch, command = sharded.split_launcher(job["command"])
    sharding = sharded.as_first_rank(launch, ledger) if launch else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as folder, watching_trainer(ledger), sharding:
        commands.run(command, data, models.write_config(job["config"], Path(folder)), build, ledger.enter)


def real_peak(job: dict[str, Any]) -> int:
    """The same job with real kernels, by the CPU allocator's own events. For tiny models."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        run(job, Ledger(with_callers=False), real_values=True)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    now = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        now += int(math.copysign(round_up(abs(event.nbytes())), event.nbytes()))
        peak = max(peak, now)
    return peak


def trace(job: dict[str, Any]) -> dict[str, Any]:
    """The job's keys are those of `validation.tracing.TraceJob`."""
    as_cuda = job["engine"] == "cuda"
    with cuda_rules(cuda_kernels=as_cuda):
        if job["engine"] == "real-cpu":
            return {"phases": {"all": real_peak(job)}}
        ledger = Ledger(with_callers=job["with_tensors"])
        kernels = HollowKernels(ledger, scratch.on_cuda if as_cuda else scratch.on_cpu)
        with kernels.active():
            run(job, ledger, real_values=False)
    return {
        "phases": ledger.peaks,
        "guessed": dict(kernels.guessed),
        "tensors": ledger.tensors if job["with_tensors"] else [],
    }
