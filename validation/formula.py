"""The usual formula for a training job's memory, as a yardstick for the same rows.

The state is that of the ZeRO paper (Rajbhandari et al., 2020), and the activations follow Korthikanti et al. (2022).
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class Job(NamedTuple):
    """What the formula asks for."""

    parameters: int
    trained: int
    frozen_bytes: float  # of a weight that is not trained
    layers: int
    hidden: int
    heads: int
    rows: int
    tokens: int
    stage: int  # of ZeRO, or its like
    ranks: int
    tensor: int
    pipeline: int
    context: int
    checkpoints: bool
    fuses_attention: bool
    offloads: bool


def job_of(answer: Mapping[str, Any], config: Mapping[str, Any] | None) -> Job | None:
    """Takes the sizes from willfit's own reading, so that both start from the same job. None if nothing is trained."""
    model, paths, summary = answer["model"], answer["evidence"], answer["job"]["summary"]
    batch = re.search(r"(\d+)(?: rows?)? x ([\d,]+) tokens", summary)
    if not batch or not model["trainable_parameters"]:
        return None
    shapes = {**answer["settings"], **(config or {}), **(config or {}).get("text_config", {})}

    def size(*names: str) -> int:
        return next((int(shapes[name]) for name in names if name in shapes), 1)

    def takes(pattern: str) -> bool:
        return any(re.fullmatch(pattern, path) for path in paths)

    stages = {"ZeRO-3|FSDP.": 3, "ZeRO-2": 2, "ZeRO-1|Megatron distributed optimizer": 1}
    return Job(
        parameters=model["parameters"],
        trained=model["trainable_parameters"],
        frozen_bytes=0.5 if takes("4-bit weights") else 2,
        layers=size("num_hidden_layers", "n_layer", "num_layers"),
        hidden=size("hidden_size", "n_embd"),
        heads=size("num_attention_heads", "n_head"),
        rows=int(batch[1]),
        tokens=int(batch[2].replace(",", "")),
        stage=next((stage for pattern, stage in stages.items() if takes(pattern)), 0),
        ranks=answer["job"]["ranks"],
        tensor=size("tensor_model_parallel_size"),
        pipeline=size("pipeline_model_parallel_size"),
        context=size("context_parallel_size") if takes("Megatron .*") else 1,  # other summaries give a rank's tokens
        checkpoints=takes("checkpointing .*reentrant|Megatron full recomputation") and not takes("selective .*"),
        fuses_attention=not takes("attention eager|Megatron unfused attention"),
        offloads=takes("(ZeRO|FSDP) offload"),
    )


def state(job: Job, weights: float, trained: int) -> float:
    """Two bytes of gradient and twelve of optimizer for each trained parameter. Each stage shards one part more."""
    pieces = job.tensor * job.pipeline
    parts = {3: weights, 2: 2 * trained, 1: 12 * trained}
    return sum(size / (job.ranks if job.stage >= stage else pieces) for stage, size in parts.items())


def layer_input(job: Job) -> float:
    return job.rows * job.tokens * job.hidden / (job.tensor * job.context)


def scores(job: Job) -> float:
    return 5 * job.heads * job.tokens / job.hidden


def usual(job: Job) -> float:
    """16 bytes a parameter, and sbh(34 + 5as/h) a layer, divided among the cards that share them."""
    return state(job, 2 * job.parameters, job.parameters) + job.layers * layer_input(job) * (34 + scores(job))


def corrected(job: Job) -> float:
    """As a careful user would apply it: with frozen and 4-bit weights, offload, fused attention and checkpointing."""
    weights = 2 * job.trained + job.frozen_bytes * max(job.parameters - job.trained, 0)
    layer = 34 + (0 if job.fuses_attention else scores(job))
    activations = layer_input(job) * (2 * job.layers + layer if job.checkpoints else job.layers * layer)
    return activations + (0 if job.offloads else state(job, weights, job.trained))
