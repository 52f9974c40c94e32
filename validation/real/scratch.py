"""Memory that a kernel takes and returns by itself. No trace can see it, so it is stated here from the source."""

from typing import Any

import torch

from validation.real.ledger import round_up

HALF = (torch.bfloat16, torch.float16)


def size_of(tensor: torch.Tensor) -> int:
    return int(tensor.numel() * tensor.element_size())


def on_any_device(name: str, args: tuple[Any, ...]) -> int:
    copies = name == "logsumexp" or (name in ("_softmax", "_log_softmax") and not args[0].is_contiguous())
    return size_of(args[0]) if copies else 0


def on_cpu(name: str, args: tuple[Any, ...]) -> int:
    widens = name == "mean" and args[0].dtype in HALF  # CUDA widens as it reads
    return int(args[0].numel() * 4) if widens else on_any_device(name, args)


def on_cuda(name: str, args: tuple[Any, ...]) -> int:
    if name == "_softmax_backward_data":  # the product of gradient and output
        return size_of(args[0])
    if name.startswith("_scaled_dot_product") and name.endswith("_backward"):
        query, key = args[1:3]
        rows, heads, tokens, width = query.shape
        sums = rows * heads * round_up(tokens, 128) * (round_up(width, 32) + 1) * 4  # for dq, and one float a row
        by_query_head = 2 * size_of(key) * heads // key.shape[1] if key.shape[1] != heads else 0  # dk and dv
        return int(sums + by_query_head)
    if name == "embedding_dense_backward" and args[1].numel() > 3072:  # fp32 partial sums on the sorting path
        tokens, vocabulary = args[1].numel(), args[2]
        return int((tokens // 10 + min(tokens, vocabulary)) * args[0].shape[-1] * 4)
    if name.startswith("convolution") and (signal := args[name != "convolution"]).dim() == 3:
        return 0 if signal.is_contiguous() else size_of(signal)  # ATen copies a one-dimensional input
    if name == "masked_scatter":  # the mask made whole, and its running sum
        return int(9 * args[0].numel())
    if name == "index" and getattr(args[1][0], "dtype", None) == torch.bool and args[1][0].dim() == 3:
        return int(24 * args[1][0].sum())  # nonzero's three coordinates
    if name == "gemm_4bit":  # bitsandbytes 0.50 unpacks the weight inside its op
        weights = int(args[2][0] * args[2][1])
        return weights * int(args[0].element_size())
    return on_any_device(name, args)
