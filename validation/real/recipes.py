"""Traces the model code and losses of torchtune and torchtitan on hollow tensors, in one process.

Their own loops need checkpoints, tokenizers and a card, so the few lines of a step are repeated here.
Reads a list of jobs, each with the settings of its framework, and writes the highest requested bytes of each.
"""

import contextlib
import json
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from validation.real import scratch
from validation.real.cuda_rules import attention
from validation.real.hollow import HollowKernels
from validation.real.ledger import Ledger

Settings = dict[str, Any]
LossOf = Callable[[torch.Tensor], torch.Tensor]


def torchtune_job(settings: Settings) -> tuple[torch.nn.Module, LossOf]:
    from omegaconf import OmegaConf
    from torchtune import config, modules, rlhf, training
    from torchtune.modules import peft

    given = OmegaConf.from_dotlist([f"{key}={value}" for key, value in settings.items()])
    with training.set_default_dtype(torch.bfloat16):
        model = config.instantiate(given.model)
    if adapters := peft.get_adapter_params(model):
        peft.set_trainable_params(model, adapters)
    if given.get("enable_activation_checkpointing"):
        training.set_activation_checkpointing(model, auto_wrap_policy={modules.TransformerSelfAttentionLayer})
    loss = config.instantiate(given.loss)
    model.set_num_output_chunks(getattr(loss, "num_output_chunks", 0))
    named: list[torch.Tensor] = []

    def supervised(tokens: torch.Tensor) -> torch.Tensor:
        logits = model(tokens)
        return loss(logits, tokens) if isinstance(logits, list) else loss(logits.flatten(0, 1), tokens.flatten())

    def preferred(tokens: torch.Tensor) -> torch.Tensor:
        tokens = torch.cat([tokens, tokens])
        scores = rlhf.logits_to_logprobs(model(tokens)[:, :-1], tokens[:, 1:]).sum()
        with torch.no_grad(), peft.disable_adapter(model):
            logits = model(tokens)
            rlhf.logits_to_logprobs(logits[:, :-1], tokens[:, 1:])
        named[:] = [logits]
        return scores

    return model, preferred if "DPO" in given.loss._component_ else supervised


def torchtitan_job(settings: Settings) -> tuple[torch.nn.Module, LossOf]:
    from torchtitan.components.loss import cross_entropy_loss
    from torchtitan.config.job_config import ActivationCheckpoint
    from torchtitan.distributed.activation_checkpoint import apply_ac
    from torchtitan.models.llama3.infra.parallelize import _op_sac_save_list
    from torchtitan.protocols.train_spec import get_train_spec
    from torchtitan.tools.utils import set_default_dtype

    spec = get_train_spec(settings["model.name"])
    shapes = spec.model_args[settings["model.flavor"]]
    shapes.max_seq_len = settings["training.seq_len"]
    with set_default_dtype(torch.bfloat16):
        model = spec.model_cls(shapes)
    if shapes.__dict__.get("enable_weight_tying"):
        model.output.weight = model.tok_embeddings.weight
    mode, option = settings["activation_checkpoint.mode"], settings["activation_checkpoint.selective_ac_option"]
    if mode != "none":
        apply_ac(model, ActivationCheckpoint(mode, str(option)), op_sac_save_list=_op_sac_save_list)
    return model, lambda tokens: cross_entropy_loss(model(tokens), tokens)


def step_in_backward(trained: list[torch.nn.Parameter]) -> None:
    optimizers = {weight: torch.optim.AdamW([weight], foreach=True) for weight in trained}

    def step(weight: torch.nn.Parameter) -> None:
        optimizers[weight].step()
        optimizers[weight].zero_grad()

    for weight in trained:
        weight.register_post_accumulate_grad_hook(step)


def trace(settings: Settings) -> dict[str, int]:
    is_tune = "model._component_" in settings
    keys = ("batch_size", "tokenizer.max_seq_len") if is_tune else ("training.local_batch_size", "training.seq_len")
    model, loss_of = (torchtune_job if is_tune else torchtitan_job)(settings)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, foreach=True)
    if settings.get("optimizer_in_bwd"):
        step_in_backward(trained)
    ledger = Ledger(with_callers=False)
    for tensor in [*model.parameters(), *model.buffers()]:
        names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else []
        for part in [getattr(tensor, name) for name in names] or [tensor]:
            ledger.adopt(part, "weight")
    with HollowKernels(ledger, scratch.on_cuda).active():
        for _ in range(2):
            ledger.enter("forward")
            loss = loss_of(torch.zeros([settings[key] for key in keys], dtype=torch.int64))
            ledger.enter("backward")
            loss.backward()
            ledger.enter("optimizer")
            optimizer.step()
            optimizer.zero_grad()
    return ledger.peaks


def main() -> None:
    torch.set_num_threads(1)
    for unused in ("torchtitan.models.moe.kernels", "torch.utils.tensorboard"):  # they import Triton and TensorBoard
        sys.modules[unused] = mock.Mock()
    library = torch.library.Library("aten", "IMPL")
    library.impl("scaled_dot_product_attention", attention, "AutogradCPU")
    with contextlib.redirect_stdout(sys.stderr):
        peaks = [trace(settings) for settings in json.load(sys.stdin)]
    json.dump(peaks, sys.stdout)


if __name__ == "__main__":
    main()
