// megatron/core/transformer/attention.py and multi_latent_attention.py.
#include <array>

#include "megatron/adapters.h"
#include "megatron/blocks.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

using Operands = std::array<Tensor, 3>;

Tensor rotate(const Rank& rank, const Tensor& x) {
  Op op("rope", x);
  const Layout layout(x.shape(), x.dtype());
  if (rank.kernels.fuses_rope) return op.finish(op.empty(layout), [](Backward& step) { step.make(0); });
  // `t * cos + rotate_half(t) * sin` holds three such tensors at once, and saves only the angles.
  const auto written_out = [](Runtime& runtime, const Layout& each) {
    const std::array terms{runtime.empty(each, "rope"), runtime.empty(each, "rope")};
    return runtime.empty(each, "rope");
  };
  return op.finish(written_out(op.runtime, layout), [written_out](Backward& step) {
    step.pass(0, written_out(step.runtime, {step.shape(0), step.dtype(0)}));
  });
}

Slot make_projection(Rank& rank, int64_t width) {
  return make_linear(
      rank, "linear_proj",
      Linear::Plan{
          .in = width, .out = rank.model.hidden, .split = Linear::Split::rows, .has_bias = rank.model.output_bias});
}

class SelfAttention final : public Module {
 public:
  explicit SelfAttention(Rank& rank)
      : rank_(rank),
        heads_(rank.model.heads / rank.degrees.tensor),
        groups_(ceil_div(rank.model.key_heads, rank.degrees.tensor)),
        width_(rank.model.head_width) {
    const bool fuses_norm = rank.kernels.transformer_engine;
    if (!fuses_norm) norm_ = add_child("input_layernorm", make_norm(rank, rank.model.hidden)).get();
    projection_ = add_child("linear_proj", make_projection(rank, heads_ * width_)).get();
    const Linear::Plan plan{.in = rank.model.hidden,
                            .out = ((rank.options.gates_attention ? 2 * heads_ : heads_) + 2 * groups_) * width_,
                            .split = Linear::Split::columns,
                            .has_bias = rank.model.qkv_bias,
                            .has_norm = fuses_norm};
    qkv_ = add_child("linear_qkv", make_linear(rank, "linear_qkv", plan)).get();
    if (!rank.options.normalizes_heads) return;
    head_norms_ = {add_child("q_layernorm", make_norm(rank, width_)).get(),
                   add_child("k_layernorm", make_norm(rank, width_)).get()};
  }

 private:
  Operands project(const Tensor& x, Pass& pass, Tensor& gate) {
    const Tensor mixed = (*qkv_)(x, pass);
    const Shape shape{mixed.size(0), mixed.size(1), groups_, mixed.size(2) / groups_};
    const Split pieces(reshape(mixed, shape));
    Operands operands{pieces.take(heads_ / groups_ * width_), pieces.take(width_), pieces.take(width_)};
    operands[0] = reshape(operands[0], shape.with(2, heads_).with(3, width_));
    if (rank_.options.gates_attention) {
      gate = reshape(pieces.take(heads_ / groups_ * width_), mixed.shape().with(2, heads_ * width_));
    }
    for (int i = 0; i < 2 && head_norms_[i]; ++i) operands[i] = (*head_norms_[i])(operands[i], pass);
    return operands;
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Tensor x = norm_ ? (*norm_)(input, pass) : input;
    Tensor gate;
    Operands operands = project(x, pass, gate);
    for (int i = 0; i < 2 && rank_.model.rotary_width > 0; ++i) operands[i] = rotate(rank_, operands[i]);
    Tensor attended = attend(rank_, operands[0], operands[1], operands[2]);
    if (gate) attended = mul(attended, gate);  // compiled with its sigmoid, so it saves no more than a product
    const Tensor y = (*projection_)(attended, pass);
    return norm_ && rank_.options.recompute.norms ? drop_until_backward(y, x) : y;
  }

 private:
  Rank& rank_;
  int64_t heads_;
  int64_t groups_;
  int64_t width_;
  Module* norm_ = nullptr;
  Module* projection_;
  Module* qkv_;
  std::array<Module*, 2> head_norms_{};
};

class LatentAttention final : public Module {
 public:
  LatentAttention(Rank& rank, const Latent& latent)
      : rank_(rank),
        latent_(latent),
        heads_(rank.model.heads / rank.degrees.tensor),
        rotated_(rank.model.rotary_width) {
    const int64_t hidden = rank.model.hidden;
    const auto add = [&](const char* name, const Linear::Plan& plan) {
      return add_child(name, make_linear(rank, name, plan)).get();
    };
    const auto up = [&](int64_t in, int64_t width, bool has_norm) {
      return Linear::Plan{.in = in, .out = heads_ * width, .split = Linear::Split::columns, .has_norm = has_norm};
    };
    const bool norms = rank.options.normalizes_heads;
    norm_ = add_child("input_layernorm", make_norm(rank, hidden)).get();
    projection_ = add_child("linear_proj", make_projection(rank, heads_ * latent.value_width)).get();
    if (latent.query_rank > 0) {
      query_down_ = add("linear_q_down_proj", {.in = hidden, .out = latent.query_rank});
      query_up_ = add("linear_q_up_proj", up(latent.query_rank, latent.plain_width + rotated_, norms));
    } else {
      query_up_ = add("linear_q_proj", up(hidden, latent.plain_width + rotated_, false));
    }
    key_down_ = add("linear_kv_down_proj", {.in = hidden, .out = latent.key_rank + rotated_});
    key_up_ = add("linear_kv_up_proj", up(latent.key_rank, latent.plain_width + latent.value_width, norms));
  }

 private:
  Tensor by_head(const Tensor& x) const { return reshape(x, {x.size(0), x.size(1), heads_, x.size(2) / heads_}); }

  Operands project(const Tensor& x, Pass& pass) {
    const Tensor query_latent = query_down_ ? (*query_down_)(x, pass) : x;
    const Split combined((*key_down_)(x, pass));
    const Tensor key_latent = combined.take(latent_.key_rank);
    Tensor position = combined.take(rotated_);
    if (const int64_t shares = rank_.sequence_shares(); shares > 1) {
      position = redistribute("gathered sequence", position, position.size(0) * shares, rank_, shares);
    }

    const Tensor whole_query = by_head((*query_up_)(query_latent, pass));
    const Split pair(by_head((*key_up_)(key_latent, pass)));
    Tensor query = whole_query;  // the fused kernel rotates it in place
    if (!rank_.kernels.fuses_rope) {
      const Split halves(whole_query);
      const Tensor plain = halves.take(latent_.plain_width);
      query = cat(plain, rotate(rank_, halves.take(rotated_)), 3);
    }
    position = rotate(rank_, reshape(position, {position.size(0), position.size(1), 1, rotated_}));
    position = expand(position, position.shape().with(2, heads_));
    const Tensor key = cat(pair.take(latent_.plain_width), position, 3);
    return {query, key, contiguous(pair.take(latent_.value_width))};
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Recompute& recompute = rank_.options.recompute;
    const Tensor x = (*norm_)(input, pass);
    const Operands operands = project(x, pass);
    Tensor y = attend(rank_, operands[0], operands[1], operands[2]);
    for (int i = 0; i < 3 && recompute.latent_projection; ++i) y = drop_until_backward(y, operands[i]);
    y = (*projection_)(y, pass);
    return recompute.norms ? drop_until_backward(y, x) : y;
  }

 private:
  Rank& rank_;
  Latent latent_;
  int64_t heads_;
  int64_t rotated_;
  Module* norm_;
  Module* projection_;
  Module* query_down_ = nullptr;
  Module* query_up_;
  Module* key_down_;
  Module* key_up_;
};

}  // namespace

Slot make_attention(Rank& rank) { return std::make_unique<SelfAttention>(rank); }
Slot make_latent_attention(Rank& rank, const Latent& latent) { return std::make_unique<LatentAttention>(rank, latent); }

}  // namespace willfit::megatron
