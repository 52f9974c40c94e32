"""Three jobs for each model type, through willfit and through the real frameworks."""

import random
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from validation.differential import differing, refusals
from validation.model_types import Usual, config_of, model_types
from validation.random_jobs import RandomJob, as_words
from validation.stacks import Stack

TOLERANCE = 1.0  # percent
KINDS = ["sft", "lora", "generate"]
ROWS, TOKENS = 2, 512

# With no optimizer state and no checkpoints, the layers' own tensors make most of the peak.
SFT = {"bf16": True, "optim": "sgd", "per_device_train_batch_size": ROWS, "gradient_checkpointing": False}
LORA = SFT | {"gradient_checkpointing": True, "use_peft": True, "lora_target_modules": "all-linear", "lora_dropout": 0}


def usual_job(name: str, kind: str, seed: int | None, changes: Mapping[str, str], images: bool = True) -> RandomJob:
    config, model_type = config_of(name, Usual() if seed is None else random.Random(seed)), model_types()[name]

    def command(program: list[str], own: Mapping[str, object]) -> list[str]:
        shared = {"model_name_or_path": "random", "dtype": "bfloat16", "attn_implementation": model_type.attentions[0]}
        return program + as_words({**shared, **own, **model_type.flags, **changes})

    size = next(iter(model_type.image_sizes), "") if images else "none"
    if kind == "generate":
        return RandomJob(config, command(["generate"], {"batch_size": ROWS, "max_new_tokens": 3}), TOKENS, size)
    flags = SFT if kind == "sft" else LORA
    if model_type.image_sizes or not model_type.runs_in_trl:
        script = command(["python", "run_clm.py"], flags | {"block_size": TOKENS})
        return RandomJob(config, script, image_size=size)
    return RandomJob(config, command(["trl", "sft"], flags | {"max_length": TOKENS}))


def run(jobs: Mapping[str, RandomJob], stack: Stack, workers: int, tensors: str | None) -> bool:
    runnable = []
    for name, job in jobs.items():
        if codes := refusals(job, stack):
            print(f"{stack.name} {name}: skipped for {', '.join(codes)}")
        else:
            runnable.append((name, job))
    with ThreadPoolExecutor(workers) as pool:
        shares = [dict(runnable[i::workers]) for i in range(workers)]
        found = [
            name for names in pool.map(lambda own: differing(own, stack, TOLERANCE, tensors), shares) for name in names
        ]
    print(f"{len(found)} of {len(runnable)} jobs differ by over {TOLERANCE}% in some phase", *found, sep="\n  ")
    if found and tensors is None:
        print("To see a gap: python -m validation types TYPE --jobs JOB --tensors")
    return bool(runnable) and not found
