"""Makes the choices that depend on the device come out on the CPU as they do on CUDA."""

import contextlib
import importlib.util
import inspect
import math
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from validation.real.hollow import leaves, mapped, without
from validation.real.scratch import HALF

aten = torch.ops.aten


def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """CUDA keeps a one-byte mask, where the CPU keeps noise of the input's type."""
    return aten.native_dropout(x, p, True)[0] if train and p > 0 else x


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """SDPA's choice from compute capability 8.0 on: flash, else efficient, else math."""
    if query.shape[-1] % 8:
        raise NotImplementedError("CUDA pads this head width, and that is not reproduced")
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, torch.scalar_tensor(-math.inf, dtype=query.dtype))
    if mask is None and query.dtype in HALF and query.shape[-1] == value.shape[-1] <= 256:
        return aten._scaled_dot_product_flash_attention(query, key, value, p, is_causal, scale=scale)[0]
    if query.shape[1] != key.shape[1]:
        return aten._scaled_dot_product_attention_math(
            query, key, value, mask, p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]
    if mask is not None:
        if spare := -mask.shape[-1] % 8:
            mask = torch.nn.functional.pad(mask, (0, spare))[..., :-spare]
        mask = mask.expand(*query.shape[:3], key.shape[2])
    needs_grad = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))
    return aten._scaled_dot_product_efficient_attention(query, key, value, mask, needs_grad, p, is_causal, scale=scale)[
        0
    ]


def flash_attention_2(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Stands in for the flash-attn package, and saves what torch's own flash kernel saves."""
    if attention_mask is not None:
        raise NotImplementedError("flash-attn's removal of padding is not reproduced")
    if query.dtype not in HALF:
        query, key, value = (x.bfloat16() for x in (query, key, value))
    spare = query.shape[-1] - value.shape[-1]  # latent attention's values are narrower
    padded = torch.nn.functional.pad(value.transpose(1, 2), (0, spare)).transpose(1, 2) if spare else value
    output = aten._scaled_dot_product_flash_attention(query, key, padded, dropout, True, scale=scaling)[0]
    return output.transpose(1, 2)[..., : value.shape[-1]], None


def autocast_rule(name: str) -> Callable[..., Any]:
    """What CUDA's autocast does for an op that the CPU's leaves alone."""
    packet, _, overload = name.partition(".")
    op = getattr(getattr(aten, packet), overload or "default")

    def rule(*args: Any, **kwargs: Any) -> Any:
        with without(torch._C.DispatchKey.AutocastCPU):
            if packet == "einsum":
                args = mapped(args, Tensor, lambda tensor: tensor.to(torch.get_autocast_dtype("cpu")))
            elif not any(tensor.dtype in HALF for tensor in leaves(args)):
                pass
            elif packet in ("softmax", "log_softmax"):
                args = args[0], args[1], (args[2] if len(args) > 2 else None) or torch.float32
            elif packet in ("sum", "cumsum", "linalg_vector_norm"):
                kwargs["dtype"] = kwargs.get("dtype") or torch.float32
            elif packet in ("pow", "rsqrt", "exp", "log", "reciprocal", "softplus", "logsumexp", "layer_norm"):
                args = mapped(args, Tensor, lambda tensor: tensor.float() if tensor.dtype in HALF else tensor)
            else:
                raise NotImplementedError(f"no rule for {name} under CUDA's autocast")
            return op(*args, **kwargs)

    return rule


class IdleKernel:
    """A Triton kernel works in place on what it is given, so for memory it need do nothing."""

    def __getitem__(self, grid: object) -> Callable[..., None]:
        return lambda *args, **kwargs: None


def triton_stand_ins() -> list[Any]:
    """TRL's fused head takes another path where Triton cannot run."""
    if not importlib.util.find_spec("trl.kernels") or not importlib.util.find_spec("trl.kernels.chunked_logprob"):
        return []
    kernels: dict[str, Any] = {
        "_forward_kernel": IdleKernel(),
        "_backward_kernel": IdleKernel(),
        "triton": mock.Mock(spec=["cdiv"]),
        "_use_triton": lambda device: True,
        "_addmm_fp32": lambda total, a, b: None,
    }
    return [
        mock.patch.multiple("trl.kernels.chunked_logprob", create=True, **kernels),
        mock.patch("trl.trainer.utils._use_triton", lambda device: True, create=True),
    ]


def expert_kernel_choice() -> list[Any]:
    """transformers picks the experts' kernel by the card's bandwidth, and knows none for a CPU. This is an A100's."""
    moe = importlib.util.find_spec("transformers.integrations.moe")
    strategies = moe and getattr(importlib.import_module(moe.name), "_DEVICE_STRATEGIES", None)
    return [mock.patch.dict(strategies, cpu=lambda device: (2039e9, False))] if strategies else []


def gpt_oss_on_a_card() -> list[Any]:
    """Outside training, transformers 4 loops over gpt-oss's experts on a CPU, and runs them all at once on a card."""
    name, test = "transformers.models.gpt_oss", 'hidden_states.device.type == "cpu" or '
    if not importlib.util.find_spec(name):
        return []
    module = importlib.import_module(f"{name}.modeling_gpt_oss")
    source = textwrap.dedent(inspect.getsource(module.GptOssExperts.forward))
    if test not in source:
        return []
    defined: dict[str, Any] = {}
    exec(source.replace(test, ""), vars(module), defined)
    return [mock.patch.object(module.GptOssExperts, "forward", defined["forward"])]


def unpacked_matmul(x: Tensor, packed: Tensor, shape: list[int], *scales: Any, **options: Any) -> Tensor:
    """bitsandbytes' `gemm_4bit` on CUDA for long inputs. Autocast applies inside it, which its shape function omits."""
    return torch.nn.functional.linear(x, x.new_empty(shape), scales[3] if len(scales) > 3 else options.get("bias"))


@contextlib.contextmanager
def cuda_rules(cuda_kernels: bool) -> Iterator[None]:
    """Without `cuda_kernels`, only the rules that a real run on the CPU can follow too."""
    library = torch.library.Library("aten", "IMPL")
    listed = torch._C._dispatch_get_registrations_for_dispatch_key
    for name in set(listed("AutocastCUDA")) - set(listed("AutocastCPU")):
        if name.startswith("aten::") and "attention" not in name:
            library.impl(name, autocast_rule(name.removeprefix("aten::")), "AutocastCPU")
    for name in ("cat", "stack", "cross_entropy_loss"):
        library.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
    library.impl("dropout", dropout, "AutogradCPU")
    quantized = torch.library.Library("bitsandbytes", "IMPL")
    if cuda_kernels and hasattr(torch.ops.bitsandbytes, "gemm_4bit"):
        quantized.impl("gemm_4bit", unpacked_matmul, "AutocastCPU")

    is_enabled = torch.is_autocast_enabled
    patches: list[Any] = [
        mock.patch.object(
            sys.modules["torch.optim.optimizer"], "_get_foreach_kernels_supported_devices", lambda: ["cpu"]
        ),
        # With no argument it asks about CUDA, as PEFT does over a quantised base.
        mock.patch("torch.is_autocast_enabled", lambda device_type="cpu": is_enabled(device_type)),
    ]
    if cuda_kernels:
        library.impl("scaled_dot_product_attention", attention, "AutogradCPU")
        patches += triton_stand_ins() + expert_kernel_choice() + gpt_oss_on_a_card()
    with contextlib.ExitStack() as stack:
        stack.callback(library._destroy)
        stack.callback(quantized._destroy)
        for patch in patches:
            stack.enter_context(patch)
        yield
