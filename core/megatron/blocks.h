// The blocks of Megatron-Core's GPTModel. Hidden states are [tokens, rows, width].
#pragma once

#include "megatron/rank.h"
#include "models/module.h"

namespace willfit::megatron {

// Each of these begins with its norm.
Slot make_attention(Rank& rank);
Slot make_latent_attention(Rank& rank, const Latent& latent);
Slot make_delta_net(Rank& rank, const Delta& delta);
Slot make_mlp(Rank& rank);
Slot make_experts(Rank& rank);

// The two linears of an MLP alone, as a shared expert is.
Slot make_feed_forward(Rank& rank, int64_t intermediate, bool has_norm);

// The activation between them, with the bias and the gate. `weights` may be undefined.
Tensor activate(const Rank& rank, const Tensor& x, const Tensor& weights);

// Causal attention over [tokens, rows, heads, width], by the job's kernel and across the context ranks.
Tensor attend(Rank& rank, const Tensor& query, const Tensor& key, const Tensor& value);

}  // namespace willfit::megatron
