"""What torch.compile keeps for backward: Dynamo, AOTAutograd, and Inductor's decompositions, passes and partitioner.

Reads one job a line, and writes one result a line. Tensors are fake, and no code is generated.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.compile_fx import partition_fn
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes import joint_graph
from torch._inductor.virtualized import V

from validation.real import models, run_clm
from validation.real.cuda_rules import cuda_rules


class PartitionedError(BaseException):
    """Carries the result out through Dynamo, since the graph is never run."""


def saved_by(forward: torch.fx.GraphModule, results: int) -> list[list[Any]]:
    """The name, shape, dtype and bytes of each storage that the graph makes and backward takes."""
    given = {node.meta["val"].untyped_storage() for node in forward.graph.find_nodes(op="placeholder")}
    saved = {}
    for node in forward.graph.output_node().args[0][results:]:
        value = node.meta["val"]
        if (storage := value.untyped_storage()) not in given:
            saved[storage] = [node.name, list(map(int, value.shape)), str(value.dtype), int(storage.nbytes())]
    return list(saved.values())


def partition(joint: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
    with V.set_fake_mode(torch._guards.detect_fake_mode()):
        forward, backward = partition_fn(joint, inputs, **options)
    tangents = [node for node in backward.graph.find_nodes(op="placeholder") if node.name.startswith("tangents")]
    raise PartitionedError(
        {
            "saved": saved_by(forward, options["num_fwd_outputs"]),
            "tangents": sum(node.meta["val"].nbytes for node in tangents),
        }
    )


def answer(job: dict[str, Any]) -> Any:
    flags, training = run_clm.parse(
        [*job["flags"], "--use_cpu", "true", "--output_dir", "unused", "--report_to", "none"]
    )
    with tempfile.TemporaryDirectory() as folder:
        written = str(models.write_config(job["config"], Path(folder)))
        model = models.build(written, False, torch_dtype=flags.dtype, use_cache=False)
    model.loss_type = "ForCausalLM"  # or GPT-2 logs a warning, which would break the graph
    if training.gradient_checkpointing:
        model.gradient_checkpointing_enable(training.gradient_checkpointing_kwargs)
    if flags.use_peft:
        model = run_clm.with_adapters(model, flags, training)
    model.get_input_embeddings()._forward_hooks.clear()  # the one for input gradients would break the graph
    model.train()

    def forward(ids: torch.Tensor, mask: torch.Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=training.bf16):
            outputs = model(input_ids=ids, attention_mask=mask, labels=ids)
        return outputs.loss, outputs.logits.float() if training.bf16 else outputs.logits

    backend = aot_autograd(
        fw_compiler=lambda graph, _: graph, decompositions=select_decomp_table(), partition_fn=partition
    )
    ids = torch.zeros(training.per_device_train_batch_size, flags.block_size, dtype=torch.int64)
    torch.compiler.reset()
    try:
        torch.compile(forward, backend=backend, fullgraph=True, dynamic=False)(ids, torch.ones_like(ids))
    except PartitionedError as result:
        return result.args[0]


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    # The package `kernels` sets a variable in each layer, which would break the graph at a checkpoint.
    torch._dynamo.config.skip_fwd_side_effects_in_bwd_under_checkpoint = True
    # Its patterns rewrite attention that is written out, and take longer to set up than all the rest.
    joint_graph.lazy_init = lambda *_: None
    with cuda_rules(cuda_kernels=True):
        for line in sys.stdin:
            print(json.dumps(answer(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
