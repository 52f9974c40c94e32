"""The GGUF tensors and keys of the families whose layers differ from Llama's. Shapes are in NumPy's order."""

from typing import Any

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

ARCHITECTURES = {
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "deepseek_v3": "deepseek2",
    "gemma4_text": "gemma4",
    "glm4_moe": "glm4moe",
}
LINEAR = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 2,
}
EXPERTS = {"num_experts_per_tok": 4, "moe_intermediate_size": 512}
CONFIGS: dict[str, Config] = {
    "qwen3_5_text": LINEAR,
    "qwen3_5_moe_text": LINEAR | EXPERTS | {"num_experts": 6, "shared_expert_intermediate_size": 256},
    "deepseek_v3": EXPERTS
    | {"n_routed_experts": 6, "n_shared_experts": 1, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
    | {"q_lora_rank": 256, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
    | {"num_key_value_heads": 8},
    "gemma4_text": {
        "sliding_window": 512,
        "layer_types": (["sliding_attention"] * 3 + ["full_attention"]) * 2,
        "global_head_dim": 128,
        "num_kv_shared_layers": 4,
        "hidden_size_per_layer_input": 256,
        "vocab_size_per_layer_input": 8192,
    },
}

GEMMA_WITH_EXPERTS = CONFIGS["gemma4_text"] | EXPERTS
GEMMA_WITH_EXPERTS |= {"model_type": "gemma4_text", "enable_moe_block": True, "attention_k_eq_v": True}
GEMMA_WITH_EXPERTS |= {"num_experts": 6, "top_k_experts": 4}
GEMMA_WITH_EXPERTS |= {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}
CONFIGS["gemma4_moe"] = GEMMA_WITH_EXPERTS
CONFIGS["glm4_moe"] = EXPERTS | {"n_routed_experts": 6, "first_k_dense_replace": 1, "use_qk_norm": True}


def weights(shapes: Shapes) -> Shapes:
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def gated(ending: str, hidden: int, inner: int, *experts: int) -> Shapes:
    matrices = {"gate": (inner, hidden), "up": (inner, hidden), "down": (hidden, inner)}
    return {f"ffn_{name}{ending}": (*experts, *shape) for name, shape in matrices.items()}


def mixture(config: Config, experts: int, shared: int) -> Shapes:
    hidden = config["hidden_size"]
    routed = gated("_exps", hidden, config["moe_intermediate_size"], experts)
    return {"ffn_gate_inp": (experts, hidden)} | routed | gated("_shexp", hidden, shared)


def attention(config: Config, head: int, gates: bool = False, has_cache: bool = True) -> Shapes:
    hidden, queries, keys = (
        config["hidden_size"],
        config["num_attention_heads"] * head,
        config["num_key_value_heads"] * head,
    )
    shapes: Shapes = {
        "attn_q": (queries * (1 + gates), hidden),
        "attn_output": (hidden, queries),
        "attn_q_norm": (head,),
    }
    return shapes | ({"attn_k": (keys, hidden), "attn_v": (keys, hidden), "attn_k_norm": (head,)} if has_cache else {})


def qwen_layer(config: Config, layer: int) -> Shapes:
    hidden, heads, head = config["hidden_size"], config["linear_num_value_heads"], config["linear_key_head_dim"]
    shapes: Shapes = {"attn_norm": (hidden,), "post_attention_norm": (hidden,)}
    if "num_experts" in config:
        shapes |= mixture(config, config["num_experts"], config["shared_expert_intermediate_size"])
        shapes["ffn_gate_inp_shexp"] = (hidden,)
    else:
        shapes |= gated("", hidden, config["intermediate_size"])
    if config["layer_types"][layer] == "full_attention":
        return weights(shapes | attention(config, config["head_dim"], gates=True))
    channels = (2 * config["linear_num_key_heads"] + heads) * head
    shapes |= {"attn_qkv": (channels, hidden), "attn_gate": (heads * head, hidden), "ssm_out": (hidden, heads * head)}
    shapes |= {"ssm_beta": (heads, hidden), "ssm_alpha": (heads, hidden), "ssm_norm": (head,)}
    shapes["ssm_conv1d"] = (channels, config["linear_conv_kernel_dim"])
    return weights(shapes) | {"ssm_dt.bias": (heads,), "ssm_a": (heads,)}


def deepseek_layer(config: Config, layer: int) -> Shapes:
    hidden, heads, rank, latent = (
        config[key] for key in ("hidden_size", "num_attention_heads", "q_lora_rank", "kv_lora_rank")
    )
    plain, rotated, values = (config[f"{key}_head_dim"] for key in ("qk_nope", "qk_rope", "v"))
    shapes: Shapes = {"attn_norm": (hidden,), "ffn_norm": (hidden,), "attn_output": (hidden, heads * values)}
    shapes |= {"attn_q_a": (rank, hidden), "attn_q_a_norm": (rank,), "attn_q_b": (heads * (plain + rotated), rank)}
    shapes |= {"attn_kv_a_mqa": (latent + rotated, hidden), "attn_kv_a_norm": (latent,)}
    shapes |= {"attn_k_b": (heads, latent, plain), "attn_v_b": (heads, values, latent)}
    if layer < config["first_k_dense_replace"]:
        return weights(shapes | gated("", hidden, config["intermediate_size"]))
    return weights(shapes | mixture(config, config["n_routed_experts"], config["moe_intermediate_size"]))


def glm_layer(config: Config, layer: int) -> Shapes:
    hidden, experts = config["hidden_size"], config["n_routed_experts"]
    shapes = {"attn_norm": (hidden,), "post_attention_norm": (hidden,)} | attention(config, config["head_dim"])
    if layer < config["first_k_dense_replace"]:
        return weights(shapes | gated("", hidden, config["intermediate_size"]))
    return weights(shapes | mixture(config, experts, config["moe_intermediate_size"])) | {
        "exp_probs_b.bias": (experts,)
    }


def gemma_experts(config: Config) -> Shapes:
    hidden, experts, inner = config["hidden_size"], config["num_experts"], config["moe_intermediate_size"]
    shapes: Shapes = dict.fromkeys(("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"), (hidden,))
    shapes |= {"ffn_gate_up_exps": (experts, 2 * inner, hidden), "ffn_down_exps": (experts, hidden, inner)}
    return weights(shapes | {"ffn_gate_inp": (experts, hidden)}) | {"ffn_gate_inp.scale": (hidden,)}


def gemma_layer(config: Config, layer: int) -> Shapes:
    hidden, own = config["hidden_size"], config["hidden_size_per_layer_input"]
    sees_all = config["layer_types"][layer] == "full_attention"
    head = config["global_head_dim" if sees_all else "head_dim"]
    shapes: Shapes = {f"{name}_norm": (hidden,) for name in ("attn", "ffn", "post_attention", "post_ffw")}
    shapes |= attention(config, head, has_cache=layer < config["num_hidden_layers"] - config["num_kv_shared_layers"])
    shapes |= gated("", hidden, config["intermediate_size"])
    if own:
        shapes |= {"inp_gate": (own, hidden), "proj": (hidden, own), "post_norm": (hidden,)}
    if sees_all and config.get("attention_k_eq_v"):
        del shapes["attn_v"]
    return weights(shapes) | (gemma_experts(config) if "num_experts" in config else {})


LAYERS = {
    "qwen35": qwen_layer,
    "qwen35moe": qwen_layer,
    "deepseek2": deepseek_layer,
    "gemma4": gemma_layer,
    "glm4moe": glm_layer,
}


def outer_shapes(config: Config) -> Shapes:
    shapes: Shapes = {"rope_freqs": (config["global_head_dim"] // 2,)} if "global_head_dim" in config else {}
    if own := config.get("hidden_size_per_layer_input"):
        width = own * config["num_hidden_layers"]
        shapes |= {"per_layer_token_embd": (config["vocab_size"], width), "per_layer_proj_norm": (own,)}
        shapes["per_layer_model_proj"] = (width, config["hidden_size"])
    return weights(shapes)


def own_keys(config: Config) -> Config:
    """They replace the usual ones."""
    if "linear_key_head_dim" in config:
        heads, head = config["linear_num_value_heads"], config["linear_key_head_dim"]
        keys = {
            "ssm.conv_kernel": config["linear_conv_kernel_dim"],
            "ssm.inner_size": heads * head,
            "ssm.state_size": head,
        }
        keys |= {"ssm.time_step_rank": heads, "ssm.group_count": config["linear_num_key_heads"]}
        keys["expert_shared_feed_forward_length"] = config.get("shared_expert_intermediate_size", 0)
        return keys | {"rope.dimension_sections": [11, 11, 10, 0]}
    if latent := config.get("kv_lora_rank"):
        rotated = config["qk_rope_head_dim"]
        keys = {"q_lora_rank": config["q_lora_rank"], "kv_lora_rank": latent, "head_count_kv": 1}
        keys |= {"key_length": latent + rotated, "value_length": latent, "value_length_mla": config["v_head_dim"]}
        keys["key_length_mla"] = config["qk_nope_head_dim"] + rotated
        mixed = {"leading_dense_block_count": config["first_k_dense_replace"], "expert_shared_count": 1}
        return {f"attention.{key}": value for key, value in keys.items()} | mixed | {"rope.dimension_count": rotated}
    if (own := config.get("hidden_size_per_layer_input")) is not None:
        keys = {f"{kind}_length": config["global_head_dim"] for kind in ("key", "value")}
        keys |= {f"{kind}_length_swa": config["head_dim"] for kind in ("key", "value")}
        keys["shared_kv_layers"] = config["num_kv_shared_layers"]
        keys["sliding_window_pattern"] = [kind == "sliding_attention" for kind in config["layer_types"]]
        return {f"attention.{key}": value for key, value in keys.items()} | {"embedding_length_per_layer_input": own}
    if dense := config.get("first_k_dense_replace"):
        return {"leading_dense_block_count": dense, "expert_shared_count": 1}
    return {}
