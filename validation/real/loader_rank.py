"""One rank that builds Megatron's real data sets and starts real DataLoader workers, as NeMo and Megatron-LM do.

Run as `python -m validation.real.loader_rank JOB.json`. It prints a line once its queues are full, and then waits
for standard input to close, so that its memory can be read from outside.
"""

import json
import struct
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from torch.testing._internal.distributed.fake_pg import FakeStore

PREFETCH = 2  # DataLoader's default


class Tokenizer:
    eod = 1
    pad = 2
    vocab_size = 32000
    unique_identifiers = "synthetic"


def write_corpus(prefix: str, documents: int, mean_tokens: int) -> None:
    """The .bin file is all zeros, and takes no room on the disk."""
    lengths = np.random.default_rng(0).integers(1, 2 * mean_tokens, documents, dtype=np.int32)
    ends = 2 * np.cumsum(lengths, dtype=np.int64)
    with Path(prefix + ".idx").open("wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, documents, documents + 1))
        for array in (lengths, ends - 2 * lengths, np.arange(documents + 1, dtype=np.int64)):
            array.tofile(file)
    with Path(prefix + ".bin").open("wb") as file:
        file.truncate(int(ends[-1]))


def build(job: dict[str, Any]) -> Any:
    for prefix in job["prefixes"]:
        if not Path(prefix + ".idx").exists():
            write_corpus(prefix, job["documents"], job["mean_tokens"])
    config = GPTDatasetConfig(
        random_seed=1234,
        sequence_length=job["sequence_length"],
        blend=(job["prefixes"], job["weights"]),
        split="1,0,0",
        tokenizer=Tokenizer(),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=job["masks"],
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [job["samples"], 0, 0], lambda: True, config).build()[0]


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    workers = job["workers"]
    loader = torch.utils.data.DataLoader(
        build(job),
        batch_size=job["batch_size"],
        num_workers=workers,
        multiprocessing_context=job["start"] if workers else None,
        persistent_workers=workers > 0,
    )
    batches = iter(loader)
    for _ in range(8 * max(workers, 1)):
        batch = next(batches)
    # Nothing public says that the workers have filled their queues.
    while workers and batches._data_queue.qsize() + sum(len(task) == 2 for task in batches._task_info.values()) < (
        PREFETCH * workers
    ):
        time.sleep(0.05)
    time.sleep(0.5)
    print("ready with a batch of", *batch, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
