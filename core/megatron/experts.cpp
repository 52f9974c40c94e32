// megatron/core/transformer/moe: the router, both token dispatchers and the experts.
#include <algorithm>
#include <cmath>

#include "megatron/adapters.h"
#include "megatron/blocks.h"
#include "tensor/autograd.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {
namespace {

// Experts that run one after another save what grouped ones do, so one pair of linears stands for both.
class Experts final : public Module {
 public:
  explicit Experts(Rank& rank)
      : rank_(rank), routing_(rank.options.routing), local_(rank.model.experts.count / rank.degrees.expert) {
    const Architecture& model = rank.model;
    const int64_t width = model.experts.intermediate / rank.degrees.expert_tensor;
    const auto add = [&](const char* name, int64_t in, int64_t out) {
      const Linear::Plan plan{.in = in, .out = out, .has_bias = model.mlp_bias, .experts = local_};
      return add_child(name, make_linear(rank, name, plan)).get();
    };
    norm_ = add_child("pre_mlp_layernorm", make_norm(rank, model.hidden)).get();
    router_ = add_parameter(rank.runtime, "router.weight", {{model.experts.count, model.hidden}, rank.options.dtype},
                            Parameter::Kind::matrix);
    first_ = add("experts.linear_fc1", model.hidden, rank.options.gated ? 2 * width : width);
    second_ = add("experts.linear_fc2", width, model.hidden);
    if (routing_.shared_intermediate > 0) {
      shared_ = add_child("shared_experts", make_feed_forward(rank, routing_.shared_intermediate, false)).get();
    }
    if (routing_.gates_shared) {
      shared_gate_ = add_parameter(rank.runtime, "shared_experts.gate_weight", {{1, model.hidden}, rank.options.dtype},
                                   Parameter::Kind::matrix);
    }
  }

 private:
  // How many copies of its tokens this rank sends, and how many tokens its experts get from their expert group.
  std::pair<int64_t, int64_t> traffic(int64_t tokens) const {
    const int64_t count = rank_.model.experts.count;
    const auto even = static_cast<double>(tokens * rank_.model.experts.chosen);
    const double load = std::min(routing_.load, static_cast<double>(rank_.degrees.expert));
    if (!routing_.capacity) return {std::llround(even), std::llround(even * load)};
    const int64_t most = count * std::llround(std::ceil(even / static_cast<double>(count) * *routing_.capacity));
    if (routing_.pads_to_capacity) return {most, most};
    return {std::min<int64_t>(most, std::llround(even)), std::min<int64_t>(most, std::llround(even * load))};
  }

  // The weight of each token for each expert. The balancing loss keeps a second softmax.
  Tensor route(const Tensor& tokens) const {
    Op op("router", tokens, router_);
    op.save(tokens);
    const DType dtype = routing_.scores_in_float ? DType::float32 : tokens.dtype();
    const Layout scores(tokens.shape().with(-1, router_.size(0)), DType::float32);
    const Tensor logits = op.empty({scores.shape, dtype});
    for (int i = 0; i < 2; ++i) op.save(op.empty(scores));
    op.save(op.empty({scores.shape, DType::int32}));  // where each token went
    return op.finish(op.like(logits), [](Backward& step) {
      step.make(0);
      step.make(1);
    });
  }

  Tensor compute(const Tensor& tokens, const Tensor& weights, Pass& pass) {
    Tensor inner = (*first_)(tokens, pass);
    inner = activate(rank_, inner, weights);
    Tensor output = (*second_)(inner, pass);
    if (rank_.options.recompute.expert_activation) output = drop_until_backward(output, inner);
    return routing_.grouped || local_ == 1 ? output : clone(output);
  }

  Tensor resized(const char* name, const Tensor& x, int64_t length, int64_t ranks) const {
    return ranks > 1 ? redistribute(name, x, length, rank_, ranks) : x;
  }
  Tensor sorted(const Tensor& x, int64_t length) const { return redistribute("sorted tokens", x, length, rank_, 1); }

  Tensor mix(const Tensor& x, Pass& pass) {
    const Degrees& degrees = rank_.degrees;
    const int64_t count = x.size(0) * x.size(1);
    const Tensor tokens = reshape(x, {count, x.size(2)});
    const auto [sent, received] = traffic(count);
    const int64_t gathered = received * degrees.expert_tensor;
    const int64_t group = degrees.expert * degrees.expert_tensor;
    const bool weighs_early = rank_.options.habits.weighs_before_second_expert_layer;
    const bool by_gathering = routing_.gathers_tokens;

    const Tensor scores = route(tokens);
    const int64_t weighed = weighs_early || by_gathering ? gathered : sent;
    const Tensor weights = sorted(slice(scores, 1, 1), weighed);
    const Tensor outgoing = by_gathering ? tokens : sorted(tokens, sent);
    const Tensor arrived = by_gathering ? resized("gathered tokens", tokens, count * group, group)
                                        : resized("exchanged tokens", outgoing, received, degrees.expert);
    Tensor shared = shared_ ? (*shared_)(x, pass) : Tensor();
    if (shared && shared_gate_) shared = mul(shared, linear(x, shared_gate_, {}));

    Tensor y = by_gathering ? arrived : resized("gathered tokens", arrived, gathered, degrees.expert_tensor);
    if (by_gathering || local_ > 1) y = sorted(y, gathered);
    y = compute(y, weighs_early ? weights : Tensor(), pass);
    if (by_gathering) {
      y = sorted(weighs_early ? y : mul(y, weights), count * group);
      y = resized("reduced tokens", y, count, group);
    } else {
      if (local_ > 1) y = sorted(y, gathered);
      y = resized("reduced tokens", y, received, degrees.expert_tensor);
      y = resized("exchanged tokens", y, sent, degrees.expert);
      y = sorted(weighs_early ? y : mul(y, weights), count);
    }
    y = reshape(to(y, x.dtype()), x.shape());
    return shared ? add(y, shared) : y;
  }

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const Recompute& recompute = rank_.options.recompute;
    const Tensor x = (*norm_)(input, pass);
    const auto run = [this, &pass](const Tensor& hidden) { return mix(hidden, pass); };
    const Tensor y = recompute.experts ? checkpoint(Checkpointing::reentrant, run, x) : run(x);
    return recompute.norms ? drop_until_backward(y, x) : y;
  }

 private:
  Rank& rank_;
  const Routing& routing_;
  int64_t local_;
  Module* norm_;
  Tensor router_;
  Module* first_;
  Module* second_;
  Module* shared_ = nullptr;
  Tensor shared_gate_;
};

}  // namespace

Slot make_experts(Rank& rank) { return std::make_unique<Experts>(rank); }

}  // namespace willfit::megatron
