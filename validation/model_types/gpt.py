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


TYPES = {
    "gpt2": ModelType(gpt_keys, "c_attn c_proj"),
    "gpt_bigcode": ModelType(gpt_keys, "c_attn c_fc"),
}
