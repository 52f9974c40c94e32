"""Random jobs through willfit and through the real frameworks. Every phase's peak must agree."""

import random
import shlex
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from validation.compare import TOLERANCE, Comparison, compare, describe, roomy_cards
from validation.random_jobs import RandomJob, random_job
from validation.simulation import OfflineSources
from validation.stacks import Stack
from validation.tracing import Traced, TraceError, Tracer
from willfit import _core
from willfit.errors import WillfitError
from willfit.request import Request

ATTEMPTS = 12


def request_for(job: RandomJob) -> Request:
    framework = "transformers" if job.command[0] == "generate" else ""
    return Request(
        command=job.command,
        framework=framework,
        longest_row=job.prompt,
        image_size=job.image_size,
        use_environment=False,
    )


def refusals(job: RandomJob, stack: Stack) -> list[str]:
    """Why willfit says that this stack would not run the job."""
    request = request_for(job)._replace(versions=stack.requirements, gpus=roomy_cards(job.command))
    findings = _core.check(request, OfflineSources({"random": job.config}))["findings"]
    return [finding["code"] for finding in findings if finding["severity"] == "error"]


def runnable_job(draw: str, stack: Stack) -> RandomJob | None:
    """A draw is named TYPE:N and seeded by its name, so that it stays the same job when other types are added."""
    rng = random.Random(draw)
    jobs = (random_job(draw.partition(":")[0], rng) for _ in range(ATTEMPTS))
    return next((job for job in jobs if not refusals(job, stack)), None)


def compare_job(job: RandomJob, stack: Stack, tracer: Tracer, with_tensors: bool = False) -> Comparison:
    return compare(request_for(job), OfflineSources({"random": job.config}), stack, tracer, with_tensors)


def differing(
    jobs: Mapping[str, RandomJob],
    stack: Stack,
    tolerance: float,
    tensors: str | None = None,
    traces: dict[str, Traced] | None = None,
) -> list[str]:
    """Prints a line for each job. With `tensors`, a phase or "" for the worst, also what only one side has.

    Each job's trace is added to `traces`.
    """
    found = []
    with Tracer(stack) as tracer:
        for name, job in jobs.items():
            try:
                comparison = compare_job(job, stack, tracer, tensors is not None)
                if traces is not None:
                    traces[name] = comparison.traced
                agrees, phase = comparison.agrees(tolerance), comparison.worst_phase()
                outcome = f"{comparison.errors()[phase]:+.2f}% in {phase}"
                detail = describe(comparison, tensors)
            except (TraceError, WillfitError) as error:
                agrees, detail = False, str(error).strip()
                outcome = f"stopped: {detail.splitlines()[-1][:200]}"
            lines = [f"{stack.name} {name}: {outcome}"]
            if not agrees:
                found.append(name)
                lines = [f"{lines[0]}  DIFFERS", f"    {shlex.join(job.command)}"]
            if tensors or (tensors is not None and not agrees):
                lines += [detail, ""]
            print("\n".join(lines), flush=True)
    return found


def deal(draws: list[str], stacks: list[Stack]) -> list[dict[str, RandomJob]]:
    """A draw's name picks its stack. Where that one is too old for the type, another takes it."""
    shares: dict[str, dict[str, RandomJob]] = {stack.name: {} for stack in stacks}
    for draw in draws:
        for stack in random.Random(f"stack of {draw}").sample(stacks, len(stacks)):
            if job := runnable_job(draw, stack):
                shares[stack.name][draw] = job
                break
        else:
            print(f"{draw}: no stack runs it")
    return list(shares.values())


def run(stacks: list[Stack], draws: list[str], known: list[str]) -> bool:
    """The stacks run side by side."""
    shares = deal(draws, stacks)
    with ThreadPoolExecutor(len(stacks)) as pool:
        results = list(pool.map(lambda jobs, stack: differing(jobs, stack, TOLERANCE), shares, stacks))
    found = {draw: stack for stack, names in zip(stacks, results, strict=True) for draw in names}
    count = sum(map(len, shares))
    print(f"{len(found)} of {count} jobs differ by over {TOLERANCE}% in some phase")
    for draw, stack in found.items():
        print(f"  python -m validation compare --stack {stack.name} --draw {draw}")
    return count > 0 and found.keys() <= set(known)
