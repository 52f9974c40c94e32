"""Small GGUF files that the real llama.cpp loads. Their weights are zeros, and take no room on the disk."""

import math
import os
from pathlib import Path
from typing import Any

from validation import gguf_mixers

ARCHITECTURES = gguf_mixers.ARCHITECTURES | {
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "qwen3_moe": "qwen3moe",
    "gpt_oss": "gpt-oss",
}
Shapes = dict[str, tuple[int, ...]]


def config_of(family: str) -> dict[str, Any]:
    config = {
        "model_type": family,
        "vocab_size": 8192,
        "hidden_size": 512,
        "intermediate_size": 1536,
        "num_hidden_layers": 8,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "max_position_embeddings": 16384,
        "tie_word_embeddings": family.startswith("gemma"),
    }
    if family in gguf_mixers.CONFIGS:
        return config | gguf_mixers.CONFIGS[family]
    if family.startswith("gemma"):
        return config | {"sliding_window": 512}
    if family == "mixtral":
        return config | {"num_local_experts": 8, "num_experts_per_tok": 2, "intermediate_size": 512}
    if family == "gpt_oss":
        return config | {"num_experts": 6, "num_experts_per_tok": 4, "sliding_window": 128}
    if family == "qwen3_moe":
        return config | {"num_experts": 6, "num_experts_per_tok": 4, "moe_intermediate_size": 512}
    return config


def experts_of(config: dict[str, Any]) -> int:
    return int(
        next((config[key] for key in ("num_experts", "num_local_experts", "n_routed_experts") if key in config), 0)
    )


def layer_shapes(config: dict[str, Any]) -> Shapes:
    family, hidden, head = config["model_type"], config["hidden_size"], config["head_dim"]
    widths = {"q": config["num_attention_heads"] * head, **dict.fromkeys("kv", config["num_key_value_heads"] * head)}
    inner = config.get("moe_intermediate_size", config["intermediate_size"])
    shapes: Shapes = {"attn_norm.weight": (hidden,), "ffn_norm.weight": (hidden,)}
    shapes["attn_output.weight"] = (hidden, widths["q"])
    if family == "phi3":
        fused = {"attn_qkv.weight": (sum(widths.values()), hidden), "ffn_up.weight": (2 * inner, hidden)}
        return shapes | fused | {"ffn_down.weight": (hidden, inner)}
    shapes |= {f"attn_{name}.weight": (width, hidden) for name, width in widths.items()}
    if family in ("qwen2", "gpt_oss"):
        shapes |= {f"attn_{name}.bias": (width,) for name, width in widths.items()}
    if family.startswith(("qwen3", "gemma3")):
        shapes |= {"attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,)}
    if family.startswith("gemma"):
        shapes |= {"post_attention_norm.weight": (hidden,), "post_ffw_norm.weight": (hidden,)}
    matrices = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
    experts = experts_of(config)
    if family == "gpt_oss":
        shapes["post_attention_norm.weight"] = shapes.pop("ffn_norm.weight")
        shapes |= {"attn_sinks.weight": (config["num_attention_heads"],), "attn_output.bias": (hidden,)}
        shapes |= {f"ffn_{name}_exps.bias": (experts, shape[0]) for name, shape in matrices.items()}
        shapes["ffn_gate_inp.bias"] = (experts,)
    if experts:
        shapes["ffn_gate_inp.weight"] = (experts, hidden)
        return shapes | {f"ffn_{name}_exps.weight": (experts, *shape) for name, shape in matrices.items()}
    return shapes | {f"ffn_{name}.weight": shape for name, shape in matrices.items()}


def add_metadata(writer: Any, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(1e-5)
    if "sliding_window" in config:
        writer.add_sliding_window(config["sliding_window"])
    if experts_of(config):
        writer.add_expert_count(experts_of(config))
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config.get("moe_intermediate_size", config["intermediate_size"]))
    for key, value in gguf_mixers.own_keys(config).items():
        writer.kv_data[0].pop(f"{writer.arch}.{key}", None)
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{writer.arch}.{key}", value)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"word{i}" for i in range(config["vocab_size"] - len(tokens))])


def write(path: Path, config: dict[str, Any]) -> None:
    """In 16 bits, as llama.cpp's converter would."""
    import gguf
    import numpy

    table = (config["vocab_size"], config["hidden_size"])
    shapes: Shapes = {"token_embd.weight": table, "output_norm.weight": table[1:]}
    if not config["tie_word_embeddings"]:
        shapes["output.weight"] = table
    shapes |= gguf_mixers.outer_shapes(config)
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    for layer in range(config["num_hidden_layers"]):
        own = (
            gguf_mixers.LAYERS[architecture](config, layer)
            if architecture in gguf_mixers.LAYERS
            else layer_shapes(config)
        )
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}

    writer = gguf.GGUFWriter(path, architecture)
    add_metadata(writer, config)
    data_bytes = 0
    for name, shape in shapes.items():
        is_plain = len(shape) == 1 or "gate_inp" in name or name.endswith(("bias", "conv1d.weight"))
        dtype = numpy.dtype("float32" if is_plain else "float16")
        size = math.prod(shape) * dtype.itemsize
        writer.add_tensor_info(name, shape, dtype, size)
        data_bytes += gguf.GGUFWriter.ggml_pad(size, gguf.GGUF_DEFAULT_ALIGNMENT)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, gguf.GGUFWriter.ggml_pad(path.stat().st_size, gguf.GGUF_DEFAULT_ALIGNMENT) + data_bytes)
