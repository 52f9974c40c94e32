"""Random jobs through willfit and through the real frameworks. Every phase's peak must agree."""

import shlex
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from validation.compare import TOLERANCE, Comparison, compare, roomy_cards
from validation.random_jobs import MODEL_TYPES, RandomJob, random_job
from validation.simulation import OfflineSources
from validation.stacks import Stack
from validation.tracing import TraceError, Tracer
from willfit import _core
from willfit.request import Request


def request_for(job: RandomJob) -> Request:
    framework = "transformers" if job.command[0] == "generate" else ""
    return Request(
        command=job.command,
        framework=framework,
        longest_row=job.prompt,
        image_size=job.image_size,
        use_environment=False,
    )


def runnable_job(seed: int, stack: Stack) -> RandomJob:
    """Draws again where willfit says that this stack refuses the job."""
    job = random_job(seed)
    request = request_for(job)._replace(versions=stack.requirements, gpus=roomy_cards(job.command))
    findings = _core.check(request, OfflineSources({"random": job.config}))["findings"]
    refused = any(finding["severity"] == "error" for finding in findings)
    return runnable_job(seed + 100_000 * len(MODEL_TYPES), stack) if refused else job


def compare_job(job: RandomJob, stack: Stack, tracer: Tracer, with_tensors: bool = False) -> Comparison:
    return compare(request_for(job), OfflineSources({"random": job.config}), stack, tracer, with_tensors)


def differing_seeds(stack: Stack, seeds: Iterable[int]) -> list[int]:
    differing = []
    with Tracer(stack) as tracer:
        for seed in seeds:
            job = runnable_job(seed, stack)
            try:
                comparison = compare_job(job, stack, tracer)
                agrees, phase = comparison.agrees(), comparison.worst_phase()
                outcome = f"{comparison.errors()[phase]:+.2f}% in {phase}"
            except TraceError as error:
                agrees, outcome = False, f"no trace: {str(error).strip().splitlines()[-1][:200]}"
            detail = "" if agrees else f"  DIFFERS\n    {shlex.join(job.command)}"
            print(f"{stack.name} seed {seed} {job.config['model_type']}: {outcome}{detail}", flush=True)
            if not agrees:
                differing.append(seed)
    return differing


def run(stacks: list[Stack], seeds: range, allowed: int) -> bool:
    """The seeds are dealt out among the stacks, which run side by side."""
    with ThreadPoolExecutor(len(stacks)) as pool:
        results = list(pool.map(differing_seeds, stacks, [seeds[i :: len(stacks)] for i in range(len(stacks))]))
    differing = [f"{stack.name} {seed}" for stack, found in zip(stacks, results, strict=True) for seed in found]
    print(f"{len(differing)} of {len(seeds)} jobs differ by over {TOLERANCE}% in some phase", *differing, sep="\n  ")
    if differing:
        print("To see a gap: python -m validation compare --stack STACK --seed SEED")
    return len(seeds) > 0 and len(differing) <= allowed
