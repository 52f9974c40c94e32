"""Traces a job, and gives the result as a reference row."""

from validation.rows import Row
from validation.simulation import OfflineSources
from validation.stacks import Stack
from validation.tracing import Traced, TraceJob, Tracer
from willfit.errors import BadInputError


def trace(command: list[str], tracer: Tracer, prompt: int | None, image_side: int) -> Traced:
    """For any job that the tracer runs, also one that willfit cannot read."""
    if "--model_name_or_path" not in command[:-1]:
        raise BadInputError("the command needs --model_name_or_path")
    name = command[command.index("--model_name_or_path") + 1]
    sources = OfflineSources()
    if not (sources.local_model(name) or sources.known_model(name)):
        raise BadInputError(f"no config.json for {name}. Give its folder, or set WILLFIT_MODEL_PATH")
    return tracer.trace(TraceJob(command, sources.config, tokens=prompt, image_side=image_side))


def as_row(
    name: str,
    command: list[str],
    traced: Traced,
    stack: Stack,
    prompt: int | None,
    image_side: int,
    group: str = "traced-paths",
) -> Row:
    versions = [word for pin in stack.requirements if not pin.startswith("datasets") for word in ("--with", pin)]
    # An A100, since the tracer leaves out what TRL and torch do differently on later cards.
    cards = command[command.index("--num_processes") + 1] if "--num_processes" in command else 1
    data = ["--longest-row", str(prompt)] if prompt else []
    data += ["--image-size", f"{image_side}x{image_side}"] if image_side else []
    data += ["--framework", "transformers"] if command[0] == "generate" else []
    arguments = [
        "check",
        "--gpus",
        f"{cards}xA100-80GB",
        *versions,
        *data,
        "--",
        "CUBLAS_WORKSPACE_CONFIG=:1:1",
        *command,
    ]
    phase = max(traced.phases, key=traced.phases.__getitem__)
    return {
        "id": f"{group}/{name}/requested",
        "group": group,
        "source": "docs/validation.md",
        "kind": "traced",
        "args": arguments,
        "files": {},
        "metric": "gpu.peak_requested_bytes",
        "bytes": max(traced.phases.values()),
        "outcome": "ran",
        "exact": True,
        "note": f"Not measured: traced without a GPU, and without cuBLAS workspaces. Peak in {phase}.",
    }
