"""Three jobs for each model type, through willfit and through the real frameworks."""

import json
import random
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from validation.differential import differing, refusals
from validation.model_types import Usual, config_of, model_types
from validation.random_jobs import RandomJob, as_words
from validation.record import as_row
from validation.rows import RUNS, load
from validation.stacks import Stack
from validation.tracing import Traced

TOLERANCE = 1.0  # percent
GROUP = "traced-types"
KINDS = ["sft", "lora", "generate"]
ROWS, TOKENS = 2, 512

# With no optimizer state and no checkpoints, the layers' own tensors make most of the peak.
SFT = {"bf16": True, "optim": "sgd", "per_device_train_batch_size": ROWS, "gradient_checkpointing": False}
LORA = SFT | {"gradient_checkpointing": True, "use_peft": True, "lora_target_modules": "all-linear", "lora_dropout": 0}


def usual_job(name: str, kind: str, seed: int | None, changes: Mapping[str, str], images: bool = True) -> RandomJob:
    config, model_type = config_of(name, Usual() if seed is None else random.Random(seed)), model_types()[name]

    def command(program: list[str], own: Mapping[str, object]) -> list[str]:
        shared = {"model_name_or_path": "random", "dtype": "bfloat16"}
        if model_type.attentions[0] != "sdpa":  # transformers takes it wherever it can, and may refuse it by name
            shared["attn_implementation"] = model_type.attentions[0]
        return program + as_words({**shared, **own, **model_type.flags, **changes})

    size = next(iter(model_type.image_sizes), "") if images else "none"
    if kind == "generate":
        return RandomJob(config, command(["generate"], {"batch_size": ROWS, "max_new_tokens": 3}), TOKENS, size)
    lora = LORA if model_type.takes_all_linear else LORA | {"lora_target_modules": model_type.lora_targets.split()}
    flags = SFT if kind == "sft" else lora
    if model_type.image_sizes or not model_type.runs_in_trl:
        script = command(["python", "run_clm.py"], flags | {"block_size": TOKENS})
        return RandomJob(config, script, image_size=size)
    return RandomJob(config, command(["trl", "sft"], flags | {"max_length": TOKENS}))


def record_rows(jobs: Mapping[str, RandomJob], traces: Mapping[str, Traced], stack: Stack) -> None:
    """Adds or replaces these jobs' reference rows."""
    path = RUNS / f"{GROUP}.jsonl"
    rows = {row["id"]: row for row in load() if row["group"] == GROUP}
    for name, traced in traces.items():
        job = jobs[name]
        side = int(job.image_size.partition("x")[0] or 0)
        row = as_row(name.replace(" ", "-"), job.command, traced, stack, job.prompt, side, GROUP)
        rows[row["id"]] = row | {"files": {"random/config.json": json.dumps(job.config)}}
    path.write_text("".join(json.dumps(rows[key]) + "\n" for key in sorted(rows)))


def run(jobs: Mapping[str, RandomJob], stack: Stack, workers: int, tensors: str | None, records: bool) -> bool:
    runnable = []
    traces: dict[str, Traced] = {}
    for name, job in jobs.items():
        if codes := refusals(job, stack):
            print(f"{stack.name} {name}: skipped for {', '.join(codes)}")
        else:
            runnable.append((name, job))
    with ThreadPoolExecutor(workers) as pool:
        shares = [dict(runnable[i::workers]) for i in range(workers)]
        results = pool.map(lambda own: differing(own, stack, TOLERANCE, tensors, traces), shares)
        found = [name for names in results for name in names]
    if records:
        record_rows(jobs, traces, stack)
    print(f"{len(found)} of {len(runnable)} jobs differ by over {TOLERANCE}% in some phase", *found, sep="\n  ")
    if found and tensors is None:
        print("To see a gap: python -m validation types TYPE --jobs JOB --tensors")
    return bool(runnable) and not found
