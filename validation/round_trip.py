"""Makes seeded jobs fail by inflating one part, prints PyTorch's message for each, and asks `why` about it."""

import random
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from validation.random_jobs import as_words
from validation.simulation import OfflineSources, request_of
from willfit import _core
from willfit.inputs.remains import Remains
from willfit.request import Request

Flags = dict[str, object]

MODELS = [
    "meta-llama/Llama-3.2-1B-Instruct",
    "meta-llama/Llama-3.2-3B-Instruct",
    "meta-llama/Llama-3.1-8B-Instruct",
    "meta-llama/Llama-2-7b-hf",
    "mistralai/Mistral-7B-v0.1",
    "Qwen/Qwen2.5-1.5B-Instruct",
    "Qwen/Qwen2.5-7B-Instruct",
    "Qwen/Qwen3-4B",
    "Qwen/Qwen3-14B",
]
CARDS = {
    "RTX3080": 10,
    "RTX3060": 12,
    "RTX4080": 16,
    "RTX4090": 24,
    "RTX5090": 32,
    "A100-40GB": 40,
    "L40S": 48,
    "H100": 80,
}
TRAIN = ["python", "run_clm.py"]
SHARDED = ["torchrun", "--nproc_per_node", "8", "run_clm.py"]


class Pair(NamedTuple):
    """Two commands that differ in one setting."""

    fitting: list[str]
    inflated: list[str]


def training(rng: random.Random) -> Flags:
    return {
        "dtype": "bfloat16",
        "bf16": True,
        "use_peft": True,
        "lora_r": rng.choice([8, 16, 64]),
        "gradient_checkpointing": True,
        "use_liger_kernel": rng.random() < 0.5,
        "per_device_train_batch_size": rng.choice([1, 2, 3, 4, 8]),
        "block_size": rng.choice([384, 512, 1000, 1024, 2048, 3000, 4096]),
    }


def pair(program: list[str], flags: Mapping[str, object], change: Mapping[str, object]) -> Pair:
    return Pair(program + as_words(flags), program + as_words({**flags, **change}))


def long_generation(rng: random.Random) -> Pair:
    flags = {"dtype": "bfloat16", "batch_size": rng.choice([8, 16, 24, 32]), "max_new_tokens": 16}
    return pair(["generate"], flags, {"max_new_tokens": rng.choice([2000, 3500, 8192])})


def kept_predictions(rng: random.Random) -> Pair:
    evaluation = {"do_eval": True, "per_device_eval_batch_size": 1, "max_eval_samples": rng.choice([50, 200])}
    flags = training(rng) | evaluation | {"compute_metrics": True, "preprocess_logits_for_metrics": True}
    return pair(TRAIN, flags, {"preprocess_logits_for_metrics": False})


def kept_gathered(rng: random.Random) -> Pair:
    def zero3(kept: float) -> Flags:
        zero = {"stage": 3, "stage3_max_live_parameters": kept, "stage3_max_reuse_distance": kept}
        config = {"bf16": {"enabled": True}, "train_micro_batch_size_per_gpu": "auto", "zero_optimization": zero}
        return {"deepspeed": config}

    return pair(SHARDED, training(rng) | zero3(1e9), zero3(1e12))


INFLATIONS: dict[str, Callable[[random.Random], Pair]] = {
    "weights": lambda rng: pair(TRAIN, training(rng), {"dtype": "float32"}),
    "optimizer": lambda rng: pair(TRAIN, training(rng), {"use_peft": False}),
    "activations": lambda rng: pair(TRAIN, training(rng), {"gradient_checkpointing": False}),
    "attention": lambda rng: pair(TRAIN, training(rng), {"attn_implementation": "eager"}),
    "logits": lambda rng: pair(TRAIN, training(rng) | {"use_liger_kernel": True}, {"use_liger_kernel": False}),
    "kv-cache": long_generation,
    "eval-accumulation": kept_predictions,
    "gather": kept_gathered,
}


class Failed(NamedTuple):
    part: str
    model: str
    request: Request
    message: str
    tensor: dict[str, Any]


def failed_job(seed: int, sources: OfflineSources) -> Failed:
    """Draws until a job's tensors take at most two thirds of some card, and the inflated job's more than all."""
    rng = random.Random(seed)
    part = list(INFLATIONS)[seed % len(INFLATIONS)]
    framework = ["--framework", "transformers"] if part == "kv-cache" else []

    def on_card(card: str, command: list[str]) -> Request:
        gpus = f"{8 if part == 'gather' else 1}x{card}"
        return request_of(
            ["--gpus", gpus, "--model", model, "--with", "transformers==4.57.6", *framework, "--", *command]
        )

    while True:
        model, commands = rng.choice(MODELS), INFLATIONS[part](rng)
        low, high = (_core.failure(on_card("H100", command), sources)["peak"] / 2**30 for command in commands)
        if cards := [card for card, size in CARDS.items() if 1.5 * low <= size < high]:
            request = on_card(rng.choice(cards), commands.inflated)
            failure = _core.failure(request, sources)
            return Failed(part, model, request, failure["message"], failure["tensor"])


def run(seeds: range) -> bool:
    sources = OfflineSources()
    counts: Counter[str] = Counter()
    for seed in seeds:
        job = failed_job(seed, sources)
        remains = Remains(logs=[("run.log", [job.message.encode()])])
        with_job = _core.why(remains, job.request, sources)
        by_model = _core.why(remains, Request(model=job.model, use_environment=False), sources)["cause"]
        counts["tensor"] += with_job["tensor"] == job.tensor
        counts["part"] += with_job["cause"] == job.part
        counts["right" if by_model == job.part else "unknown" if by_model == "unknown" else "wrong"] += 1
        if with_job["tensor"] != job.tensor or with_job["cause"] != job.part or by_model not in (job.part, "unknown"):
            named = "its tensor" if with_job["tensor"] == job.tensor else "ANOTHER TENSOR"
            print(f"seed {seed}, {job.part}: with the job {with_job['cause']} and {named}, with the model {by_model}")
    total = len(seeds)
    print(f"With the job: the tensor for {counts['tensor']} of {total}, and the part for {counts['part']}.")
    print(f"With the model alone: {counts['right']} right, {counts['unknown']} unknown and {counts['wrong']} wrong.")
    return counts["tensor"] == total and counts["part"] >= 0.95 * total and counts["wrong"] <= 0.1 * total
