"""Times willfit against the tracer, against a bare start of Python, and against itself on a job ten times as large."""

import functools
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from validation.simulation import OfflineSources, request_of
from validation.stacks import Stack
from validation.tracing import TraceJob, Tracer
from willfit import _core
from willfit.inputs.models import known

ROUNDS = 15
SIMULATIONS = 10  # for one reading of the job
LEAST_GAIN = 1000
MOST_STARTS = {"JSON": 6, "text": 10}
MOST_GROWTH = 1.5

MODEL = "meta-llama/Llama-3.1-8B"
EXPERTS = "Qwen/Qwen3-30B-A3B"
VERSIONS = ["--with", "trl==0.23.1", "--with", "transformers==4.57.6"]
LORA = (
    "trl sft --dtype bfloat16 --use_peft --lora_target_modules all-linear --gradient_checkpointing true "
    "--per_device_train_batch_size 1 --max_length 2048 --model_name_or_path"
)
EXAMPLE = ["examples/qlora.yaml", "--gpus", "1xRTX4090", "--with", "trl==0.23.1", "--no-environment"]

Task = Callable[[], object]


def median_seconds(tasks: Mapping[str, Task]) -> dict[str, float]:
    """The tasks take turns, so that a busy moment falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(ROUNDS):
        for name, task in tasks.items():
            start = time.perf_counter()
            task()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def show(name: str, seconds: float, ratio: str = "", holds: bool = True) -> bool:
    print(f"{name:<52}{seconds * 1000:9.1f} ms  {ratio}{'' if holds else '  MISSED'}", flush=True)
    return holds


def arguments(model: str = MODEL, gpus: str = "1xA100-80GB", flags: str = "") -> list[str]:
    return ["--gpus", gpus, *VERSIONS, "--", *f"{LORA} {model} {flags}".split()]


def against_tracing(stack: Stack) -> bool:
    job = TraceJob(f"{LORA} {MODEL}".split(), known()[MODEL])
    with Tracer(stack) as tracer:
        tracer.trace(job._replace(config=job.config | {"num_hidden_layers": 1}))  # its imports do not count
        start = time.perf_counter()
        tracer.trace(job)
        traced = time.perf_counter() - start
    task = functools.partial(_core.simulate, request_of(arguments()), OfflineSources(), SIMULATIONS)
    simulated = median_seconds({"": task})[""] / SIMULATIONS
    show("one trace", traced)
    return show(
        "one simulation", simulated, f"{traced / simulated:,.0f} times faster", traced >= LEAST_GAIN * simulated
    )


def against_python() -> bool:
    def command(*words: str | Path) -> Task:
        return functools.partial(subprocess.run, words, stdout=subprocess.DEVNULL, check=True)

    check = Path(sys.executable).with_name("willfit"), "check"
    times = median_seconds(
        {
            "python -c pass": command(sys.executable, "-c", "pass"),
            "JSON": command(*check, "--no-environment", "--json", *arguments()),
            "text": command(*check, "--no-environment", *arguments()),
            "JSON, reading the installed versions": command(*check, "--json", *arguments()),
            "JSON, the README's QLoRA example": command(*check, "--json", *EXAMPLE),
        }
    )
    start = times.pop("python -c pass")
    show("python -c pass", start)
    held = [
        show(f"check as {name}", time, f"{time / start:.1f} starts", time <= start * MOST_STARTS.get(name, math.inf))
        for name, time in times.items()
    ]
    return all(held)


def check_of(flags: str = "", gpus: int = 1, model: str = MODEL, **shapes: Any) -> Task:
    """On a card that holds every variant, since a job that does not fit is also searched for what would."""
    sources = OfflineSources({"a/model": known()[model] | shapes})
    return functools.partial(_core.check, request_of(arguments("a/model", f"{gpus}x2000GiB", flags)), sources)


def at_ten_times() -> bool:
    accumulation = "--gradient_accumulation_steps"
    with_experts = functools.partial(check_of, model=EXPERTS, num_hidden_layers=4)
    pairs: dict[str, tuple[Task, Task, float]] = {
        "batch, 1 to 10": (check_of(), check_of("--per_device_train_batch_size 10"), MOST_GROWTH),
        "length, 2,048 to 20,480": (check_of(), check_of("--max_length 20480"), MOST_GROWTH),
        "accumulation, 4 to 40": (check_of(f"{accumulation} 4"), check_of(f"{accumulation} 40"), MOST_GROWTH),
        "accumulation, 1 to 10": (check_of(), check_of(f"{accumulation} 10"), MOST_GROWTH),
        "GPUs under DDP, 8 to 80": (check_of(gpus=8), check_of(gpus=80), MOST_GROWTH),
        "layers, 32 to 320": (check_of(), check_of(num_hidden_layers=320), 10),
        "experts, 16 to 160": (with_experts(num_experts=16), with_experts(num_experts=160), 10),
    }
    held = []
    for name, (usual, large, most) in pairs.items():
        times = median_seconds({"usual": usual, "large": large})
        growth = times["large"] / times["usual"]
        held.append(show(name, times["large"], f"{growth:.2f} times as long", growth <= most))
    return all(held)


def run(stack: Stack) -> bool:
    held = [against_tracing(stack), against_python(), at_ten_times()]
    return all(held)
