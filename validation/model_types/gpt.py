"""The models with layer norms and an MLP that has no gate."""

import random

from validation.model_types.keys import Config, ModelType, llama_keys


def gpt_keys(rng: random.Random) -> Config:
    keys, dropout = llama_keys(rng), rng.choice([0.0, 0.1])
    return {
        "vocab_size": keys["vocab_size"],
        "n_embd": keys["hidden_size"],
        "n_layer": keys["num_hidden_layers"],
        "n_head": keys["num_attention_heads"],
        "n_positions": 4096,
        "attn_pdrop": dropout,
        "resid_pdrop": dropout,
        "embd_pdrop": dropout,
    }


def all_heads(rng: random.Random) -> Config:
    return {key: value for key, value in llama_keys(rng).items() if key not in ("num_key_value_heads", "head_dim")}


def gpt_neox(rng: random.Random) -> Config:
    return all_heads(rng) | {"use_parallel_residual": rng.random() < 0.8, "hidden_dropout": rng.choice([0.0, 0.1])}


def opt(rng: random.Random) -> Config:
    keys = all_heads(rng)
    like_350m = {"do_layer_norm_before": False, "word_embed_proj_dim": keys["hidden_size"] // 2}
    return {"ffn_dim": keys.pop("intermediate_size")} | keys | rng.choice([{}, like_350m])


TYPES = {
    "gpt_neox": ModelType(gpt_neox, "query_key_value dense"),
    "gptj": ModelType(lambda rng: gpt_keys(rng) | {"rotary_dim": 16}, attentions=("eager", "sdpa")),
    "opt": ModelType(opt),
    "phi": ModelType(lambda rng: llama_keys(rng) | {"resid_pdrop": rng.choice([0.1, 0.0])}, "q_proj v_proj fc1 fc2"),
    "gpt2": ModelType(gpt_keys, "c_attn c_proj"),
    "gpt_bigcode": ModelType(gpt_keys, "c_attn c_fc"),
}
