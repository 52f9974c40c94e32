"""One job from both sides: willfit's simulation, and a trace of the real framework."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from validation.simulation import OfflineSources
from validation.stacks import Stack
from validation.tracing import Traced, TraceJob, Tracer
from willfit import _core
from willfit.request import Request

TOLERANCE = 0.5  # percent
MIB = 2**20
# The smallest workspace that cuBLAS can be given, since a trace has none.
NO_WORKSPACE = ("env.CUBLAS_WORKSPACE_CONFIG", ":1:1")


class Comparison(NamedTuple):
    simulated: dict[str, int]
    simulated_tensors: list[list[Any]]
    traced: Traced

    def errors(self) -> dict[str, float]:
        """In percent, for each phase that both sides have."""
        traced = self.traced.phases
        return {phase: 100 * (size / traced[phase] - 1) for phase, size in self.simulated.items() if phase in traced}

    def worst_phase(self) -> str:
        errors = self.errors()
        return max(errors, key=lambda phase: abs(errors[phase]))

    def agrees(self, tolerance: float = TOLERANCE) -> bool:
        return abs(self.errors()[self.worst_phase()]) <= tolerance


def roomy_cards(command: Sequence[str]) -> str:
    return "8x4096GiB" if "--num_processes" in command else "4096GiB"


def compare(request: Request, sources: OfflineSources, stack: Stack, tracer: Tracer, with_tensors: bool) -> Comparison:
    if request.files:
        raise SystemExit("the tracer takes a job as one command, and no FILE")
    flags = [word for key, value in request.changes if not key.startswith("env.") for word in (f"--{key}", str(value))]
    # A card on which the tracer's choice of kernels holds, and which is large enough not to matter.
    request = request._replace(
        versions=stack.requirements, gpus=roomy_cards(request.command), changes=[*request.changes, NO_WORKSPACE]
    )
    answer = _core.check(request, sources)
    phases = answer["gpu"]["requested_phases"]
    if answer["evidence"].keys() & {"4-bit weights", "FSDP2"}:
        del phases["load"]  # the tracer builds its model, so it does not see a checkpoint being packed or sharded
    side = int(request.image_size.partition("x")[0].replace("none", "") or 0)
    traced = tracer.trace(
        TraceJob([*request.command, *flags], sources.config, "cuda", with_tensors, request.longest_row, side)
    )
    return Comparison(phases, _core.trace(request, sources) if with_tensors else [], traced)


def alive_at_peak(tensors: list[list[Any]], phase: str) -> list[list[Any]]:
    freed: dict[int, int] = collections.defaultdict(int)
    now, peak, peak_index = 0, -1, -1
    for index, (_, _, _, size, made_in, freed_before) in enumerate(tensors):
        now += size - freed.pop(index, 0)
        freed[freed_before] += size
        if made_in == phase and now >= peak:
            peak, peak_index = now, index
    return [tensor for tensor in tensors[: peak_index + 1] if tensor[5] > peak_index]


def only_in(ours: list[list[Any]], theirs: list[list[Any]]) -> list[str]:
    """Tensors are matched by size. Where one side has more of a size, all its names for that size are listed."""
    extra = collections.Counter(tensor[3] for tensor in ours) - collections.Counter(tensor[3] for tensor in theirs)
    lines = []
    for size, count in sorted(extra.items(), key=lambda item: -item[0] * item[1])[:6]:
        names = collections.Counter(
            f"{name} {shape} {dtype}" for name, shape, dtype, other, *_ in reversed(ours) if other == size
        )
        lines.append(f"  {count * size / MIB:10.2f} MiB = {count} x {size:,} B, among (newest first):")
        lines += [f"{'':18}{number} x {name}" for name, number in list(names.items())[:12]]
    return lines or ["  nothing"]


def describe(comparison: Comparison, phase: str | None = None) -> str:
    lines = [f"{'phase':<10}{'willfit':>16}{'traced':>16}{'error':>10}"]
    for name, error in comparison.errors().items():
        mark = "  <-" if abs(error) > TOLERANCE else ""
        lines.append(
            f"{name:<10}{comparison.simulated[name]:>16,}{comparison.traced.phases[name]:>16,}{error:>+9.2f}%{mark}"
        )
    phase = phase or comparison.worst_phase()
    simulated = alive_at_peak(comparison.simulated_tensors, phase)
    traced = alive_at_peak(comparison.traced.tensors, phase)
    if simulated and traced:
        lines += ["", f"The peak of {phase} is at", f"  willfit: {simulated[-1][0]}", f"  traced:  {traced[-1][0]}"]
        lines += ["", "Alive then only in willfit", *only_in(simulated, traced)]
        lines += ["", "Alive then only in the trace", *only_in(traced, simulated)]
    if comparison.traced.guessed:
        lines += ["", "The trace made up a value for: " + ", ".join(comparison.traced.guessed)]
    return "\n".join(lines)
