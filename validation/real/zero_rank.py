"""One rank of a real DeepSpeed job on the CPU, over gloo. The first writes what it held to readings.json.

torchrun starts it with a file of jobs. Each has a model's config, a DeepSpeed config, the batch and a LoRA rank.
"""

import gc
import json
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import deepspeed
import peft
import torch
import transformers

from validation.real.ledger import round_up

STEPS = 3  # ZeRO-3 knows the order of the modules from the second


def held_now() -> int:
    """The storages of all tensors that Python can reach, and of their gradients."""
    gc.collect()
    tensors = [item for item in gc.get_objects() if issubclass(type(item), torch.Tensor) and not item.is_meta]
    tensors += [tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
    storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}
    return sum(map(round_up, storages.values()))


def held() -> int:
    """Gloo's threads may hold a bucket for a moment after its collective has ended."""
    earlier, later = None, held_now()
    while earlier != later:
        time.sleep(0.2)
        earlier, later = later, held_now()
    return later


def make_engine(job: dict[str, Any]) -> Any:
    config = transformers.AutoConfig.for_model(**job["config"], use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="eager")
    if job["lora_rank"]:
        model = peft.get_peft_model(model, peft.LoraConfig(r=job["lora_rank"], target_modules="all-linear"))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [[parameter for parameter in trained if (parameter.dim() > 1) == decays] for decays in (True, False)]
    optimizer = torch.optim.AdamW([{"params": group} for group in groups if group])
    return deepspeed.initialize(model=model.train(), optimizer=optimizer, config=job["deepspeed"])[0]


def run(job: dict[str, Any]) -> dict[str, int]:
    gc.freeze()  # hides all that came before
    engine = make_engine(job)
    readings = {"set-up": held()}
    ids = torch.full((job["rows"], job["tokens"]), 3)
    for step in range(1, STEPS + 1):
        engine.backward(engine(input_ids=ids, labels=ids).loss)
        if step == STEPS:
            readings["after backward"] = held()
        engine.step()
        engine.zero_grad()  # as Trainer does. Stage 0 in bf16 does not by itself
    readings["after the update"] = held()
    return readings


def main() -> None:
    # DeepSpeed would first compile a faster all-reduce, which takes a minute.
    with mock.patch("deepspeed.comm.torch.build_shm_op", return_value=None):
        deepspeed.init_distributed("gloo")
    jobs = Path(sys.argv[1])
    results = [run(job) for job in json.loads(jobs.read_text())]
    if torch.distributed.get_rank() == 0:
        jobs.with_name("readings.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
