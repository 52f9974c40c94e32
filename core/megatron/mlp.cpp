// megatron/core/transformer/mlp.py, and fusions/fused_bias_swiglu.py with its like.
#include "megatron/adapters.h"
#include "megatron/blocks.h"
#include "tensor/autograd.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

class FeedForward final : public Module {
 public:
  FeedForward(Rank& rank, int64_t intermediate, bool has_norm) : rank_(rank) {
    const Architecture& model = rank.model;
    const int64_t width = intermediate / rank.degrees.tensor;
    const Linear::Plan first{.in = model.hidden,
                             .out = rank.options.gated ? 2 * width : width,
                             .split = Linear::Split::columns,
                             .has_bias = model.mlp_bias,
                             .has_norm = has_norm};
    const Linear::Plan second{
        .in = width, .out = model.hidden, .split = Linear::Split::rows, .has_bias = model.mlp_bias};
    first_ = add_child("linear_fc1", make_linear(rank, "linear_fc1", first)).get();
    second_ = add_child("linear_fc2", make_linear(rank, "linear_fc2", second)).get();
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor inner = (*first_)(x, pass);
    inner = activate(rank_, inner, {});
    return (*second_)(inner, pass);
  }

 private:
  Rank& rank_;
  Module* first_;
  Module* second_;
};

class Mlp final : public Module {
 public:
  explicit Mlp(Rank& rank) : recompute_(rank.options.recompute) {
    const bool fuses_norm = rank.kernels.transformer_engine;
    if (!fuses_norm) norm_ = add_child("pre_mlp_layernorm", make_norm(rank, rank.model.hidden)).get();
    linears_ = add_child("", make_feed_forward(rank, rank.model.intermediate, fuses_norm)).get();
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Tensor x = norm_ ? (*norm_)(input, pass) : input;
    const auto run = [this, &pass](const Tensor& hidden) { return (*linears_)(hidden, pass); };
    const Tensor y = recompute_.mlp ? checkpoint(Checkpointing::reentrant, run, x) : run(x);
    return norm_ && recompute_.norms ? drop_until_backward(y, x) : y;
  }

 private:
  const Recompute& recompute_;
  Module* norm_ = nullptr;
  Module* linears_;
};

}  // namespace

Tensor activate(const Rank& rank, const Tensor& x, const Tensor& weights) {
  const int64_t width = rank.options.gated ? x.size(-1) / 2 : x.size(-1);
  if (rank.kernels.fuses_activation) {
    Op op("activation", x, weights);
    op.save(x);
    op.save(weights);
    return op.finish(op.empty({x.shape().with(-1, width), x.dtype()}), [](Backward& step) {
      step.make(0);
      step.make(1);
    });
  }
  const Tensor biased = rank.model.mlp_bias ? add_scalar(x) : x;
  Tensor y;
  if (rank.options.gated) {
    const Split halves(biased);
    y = silu(halves.take(width));
    y = mul(y, halves.take(width));
  } else {
    y = gelu(biased);  // a compiled squared ReLU saves the same
  }
  return weights ? to(mul(y, weights), x.dtype()) : y;
}

Slot make_feed_forward(Rank& rank, int64_t intermediate, bool has_norm) {
  return std::make_unique<FeedForward>(rank, intermediate, has_norm);
}

Slot make_mlp(Rank& rank) { return std::make_unique<Mlp>(rank); }

}  // namespace willfit::megatron
