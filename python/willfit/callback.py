"""A callback for transformers' `Trainer`. This is the one module of willfit that imports torch."""

import os
import sys
from typing import TYPE_CHECKING, Any

import torch
from tqdm.auto import tqdm
from transformers import TrainerCallback

from willfit import _core
from willfit.api import checked, read_options
from willfit.errors import WillfitError
from willfit.inputs import live_trainer
from willfit.options import Options, PathLike, as_arguments
from willfit.outputs import require_free
from willfit.reports import terminal, text
from willfit.results import CheckReport

if TYPE_CHECKING:
    from typing_extensions import Unpack

COUNTERS = {"peak_allocated_bytes": "allocated", "peak_reserved_bytes": "reserved"}


def say(lines: str) -> None:
    tqdm.write(lines, file=sys.stderr)  # above the progress bar


def measure(card: int | None) -> dict[str, int] | None:
    """The counters are read and never reset, since the job may use them too."""
    if not torch.cuda.is_initialized():
        return None
    return dict(
        zip(COUNTERS, (torch.cuda.max_memory_allocated(card), torch.cuda.max_memory_reserved(card)), strict=True)
    )


def comparison(title: str, predicted: dict[str, Any], measured: dict[str, int] | None) -> str:
    lines = [f"{'willfit, ' + title + ', in GiB':<44}predicted   measured"]
    for key, name in COUNTERS.items():
        beside = (
            f"{measured[key] / text.GIB:11.2f}  {predicted[key] / max(measured[key], 1) - 1:+.1%}"
            if measured
            else "    no CUDA"
        )
        lines.append(f"  {'peak ' + name:<42}{predicted[key] / text.GIB:9.2f}{beside}")
    return "\n".join(lines)


class WillfitCallback(TrainerCallback):  # type: ignore[misc]
    """Checks a `Trainer` before its first step, and then prints predicted beside measured memory.

    `options` are those of `willfit.check`. `html` names a file for the page. Nothing that willfit fails at stops the
    training; with `stop_on_oom`, the verdict "oom" does, by a RuntimeError.

    Attributes:
        report: the answer of `check`, or None where the job could not be read.
        script: the Trainer as willfit read it. Findings name its lines.
        measured: torch's peaks, under "first_step" and "run", once each has passed on a CUDA card.
    """

    def __init__(
        self, *, html: PathLike | None = None, stop_on_oom: bool = False, **options: "Unpack[Options]"
    ) -> None:
        read_options("check", as_arguments((), options))
        if html is not None:
            require_free(os.fspath(html), "--html")
        self.options, self.html, self.stop_on_oom = options, html, stop_on_oom
        self.report: CheckReport | None = None
        self.script = ""
        self.measured: dict[str, dict[str, int]] = {}
        self._first_step: dict[str, int] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **live: Any) -> None:
        self.report, self.measured, self._first_step = None, {}, None
        # To stop together, every rank needs the verdict.
        if not state.is_world_process_zero and not self.stop_on_oom:
            return
        try:
            self._check(args, live["model"], live.get("train_dataloader"), speaks=state.is_world_process_zero)
        except Exception as error:
            reason = error.message if isinstance(error, WillfitError) else f"a fault in willfit itself: {error!r}"
            say(terminal.plain(f"willfit {'stopped short' if self.report else 'did not check this job'}: {reason}"))
        if self.stop_on_oom and self.report and self.report.verdict == "oom":
            raise RuntimeError(f"willfit stopped the job: {text.verdict_of(self.report)[2]}")

    def on_step_end(self, args: Any, state: Any, control: Any, **live: Any) -> None:
        if self._first_step:
            self._compare("first_step", "after the first step", self._first_step)
            self._first_step = None

    def on_train_end(self, args: Any, state: Any, control: Any, **live: Any) -> None:
        if self.report and state.is_world_process_zero:
            self._compare("run", "after training", self.report.gpu)

    def _check(self, args: Any, model: Any, loader: Any, speaks: bool) -> None:
        self.script = live_trainer.as_script(args, model)
        sources = live_trainer.LiveSources(self.script, model)
        # What the card holds now is this job's own model.
        options: Options = {"command": live_trainer.launch_command(args), "in_use": 0}
        if not self.options.get("longest_row"):
            options["longest_row"] = live_trainer.longest_row(getattr(loader, "dataset", None))
        options.update({name: value for name, value in self.options.items() if value is not None})  # type: ignore[typeddict-item]
        request = read_options("check", as_arguments((), options))
        self.report = report = checked(request, sources, with_fix=False)
        if not speaks:
            return
        say(f"willfit, before the first step\n{report.text()}")
        trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        counted = report.model.trainable_parameters
        if args.world_size == 1 and 0 < trained != counted:  # a shard's count says nothing
            say(f"Not modelled: this model trains {trained:,} parameters, and willfit counted {counted:,}.")
        self._first_step = _core.timelines(request, sources)[report.gpu.index or 0]["first_step"]
        if self.html is not None:
            report.save_html(self.html)

    def _compare(self, key: str, title: str, predicted: dict[str, Any]) -> None:
        measured = measure(self.report.gpu.index if self.report else None)
        if measured:
            self.measured[key] = measured
        say(comparison(title, predicted, measured))
