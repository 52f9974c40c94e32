#include "models/blocks/experts.h"

#include <algorithm>
#include <cmath>

#include "models/blocks/dealt_experts.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

Tensor token_indexes(Runtime& runtime, const Shape& shape) {
  return runtime.empty({shape, DType::int64}, "token indexes");
}

// How many tokens each expert gets, for those that get any. A busy one comes last, when a loop holds the most.
std::vector<int64_t> deal_tokens(const Blueprint& plan, int64_t tokens) {
  const Architecture::Experts& experts = plan.model.experts;
  const int64_t busy = plan.code.has_busy_expert ? 1 : 0;
  const int64_t others = experts.count - busy;
  const int64_t choices = tokens * (experts.chosen - busy);
  std::vector<int64_t> shares;
  shares.reserve(experts.count);
  for (int64_t i = 0; i < std::min(others, choices); ++i) shares.push_back(ceil_div(choices - i, others));
  if (busy > 0) shares.push_back(tokens);
  return shares;
}

// Gathers each expert's tokens, and adds what `run` makes of them to the result.
template <typename Run>
Tensor loop_over_experts(const Blueprint& plan, const Tensor& x, const Tensor& weights, DType dtype, const Run& run) {
  const Architecture::Experts& experts = plan.model.experts;
  Runtime& runtime = x.runtime();
  Tensor result = runtime.empty({x.shape(), dtype}, "zeros");
  const Tensor one_hot = runtime.empty({{x.size(0), experts.chosen, experts.count}, DType::int64}, "one_hot");
  const int64_t choices = weights.elements();
  Tensor rows;
  Tensor output;
  for (int64_t i = 0; const int64_t share : deal_tokens(plan, x.size(0))) {
    const Tensor index = token_indexes(runtime, {share, 2});
    rows = index_rows(reshape(x, x.shape()), index);
    {
      const Tensor unweighted = run(i++, rows);
      output = mul(unweighted, index_rows(reshape(weights, {choices, 1}), index));
    }
    result = index_add(result, index, to(output, dtype));
  }
  return to(result, x.dtype());
}

// Before transformers 5 most models have a module for each expert.
class ExpertList : public ModuleList {
 public:
  ExpertList(const Blueprint& plan, const ExpertParts& parts)
      : plan_(plan), experts_(plan.model.experts), sorts_(parts.sorts_tokens) {
    for (int64_t i = 0; i < experts_.count; ++i) {
      each_.push_back(&append(parts.one ? parts.one() : gated_mlp(plan, experts_.intermediate)));
    }
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor weights = pass.routing_weights;
    if (sorts_) return in_order(x, weights, pass);
    return loop_over_experts(plan_, x, weights, weights.dtype(),
                             [&](int64_t i, const Tensor& rows) { return (**each_[i])(rows, pass); });
  }

 private:
  Tensor in_order(const Tensor& x, const Tensor& weights, Pass& pass) const {
    const int64_t choices = weights.elements();
    const Tensor counts = token_indexes(x.runtime(), {x.size(0), experts_.count});
    const Tensor order = token_indexes(x.runtime(), {choices});
    const Tensor sorted = index_rows(x, token_indexes(x.runtime(), {choices}));
    std::vector<Tensor> outputs;
    for (const int64_t share : deal_tokens(plan_, x.size(0))) {
      outputs.push_back((**each_[outputs.size()])(slice(sorted, 0, share), pass));
    }
    const Tensor joined = cat(outputs, 0);
    const Tensor unsorted = scatter_rows(joined, order, choices);
    Tensor y = to(reshape(unsorted, {x.size(0), experts_.chosen, x.size(1)}), weights.dtype());
    // `mul_` writes in place, but first copies what the weights' gradient needs.
    if (weights.requires_grad() && x.runtime().grad_enabled) y = mul(y, reshape(weights, y.shape().with(2, 1)));
    y = sum(y, 1);
    return to(y, unsorted.dtype());
  }

  const Blueprint& plan_;
  const Architecture::Experts& experts_;
  bool sorts_;
  std::vector<Slot*> each_;
};

// (rows * weights).sum(1), over chunks of at most 256 MiB that are then joined.
Tensor weighted_sum_in_chunks(const Tensor& rows, const Tensor& weights) {
  const DType wide = promote(rows.dtype(), weights.dtype());
  const int64_t tokens = std::max<int64_t>(256 * MiB / (rows.size(1) * rows.size(2) * size_of(wide)), 1);
  if (rows.size(0) <= tokens || !rows.requires_grad()) {
    const Tensor total = sum(mul(rows, weights), 1);
    return to(total, rows.dtype());
  }

  Op op("weighted sum", rows, weights);
  if (op.needs_grad(0)) op.save(weights);
  if (op.needs_grad(1)) op.save(rows);
  const Tensor pieces = op.empty({rows.shape().with(1, 1), rows.dtype()});
  op.empty({rows.shape().with(0, tokens), wide});
  return op.finish(op.like(pieces), [](Backward& step) {
    const Tensor chunks = step.temporary({step.shape(0), step.dtype(0)});
    step.make(0);
    step.make(1);
  });
}

// integrations/moe.py: get_best_experts_implementation weighs the time of the copies against that of more launches.
bool batching_is_faster(const Architecture::Experts& experts, int64_t tokens, const CudaSetup& card,
                        const Layout& expert) {
  if (card.memory_bandwidth == 0) return false;
  constexpr double launch = 12e-6;
  const auto count = static_cast<double>(experts.count);
  const auto chosen = static_cast<double>(experts.chosen);
  const double reading = static_cast<double>(expert.bytes()) / card.memory_bandwidth;
  const double hit = count * (1 - std::pow(1 - chosen / count, static_cast<double>(tokens)));
  const bool is_native =
      card.compute_capability >= 90 && card.compute_capability < 110 && expert.dtype == DType::bfloat16;
  const double grouped = is_native ? std::max(84 * launch, hit * reading) : 82 * launch + hit * (17.5e-6 + reading);
  return std::max(73 * launch, 3 * static_cast<double>(tokens) * chosen * reading) < grouped;
}

// Each projection is one parameter for all experts.
class ExpertBank : public Module {
 public:
  ExpertBank(const Blueprint& plan, const ExpertParts& parts)
      : plan_(plan),
        code_(plan.code),
        model_(plan.model),
        experts_(model_.experts),
        gate_(parts.gate),
        runs_all_on_all_(parts.runs_all_on_all),
        width_(experts_.latent > 0 ? experts_.latent : model_.hidden),
        up_width_((experts_.has_gate ? 2 : 1) * experts_.intermediate),
        up_(add_child(experts_.has_gate ? "gate_up_proj" : "up_proj",
                      std::make_unique<ExpertWeights>(plan, width_, up_width_))),
        down_(add_child("down_proj", std::make_unique<ExpertWeights>(plan, experts_.intermediate, width_))),
        up_bias_(parts.biased ? add_bias(plan, "gate_up_proj_bias", up_width_) : absent),
        down_bias_(parts.biased ? add_bias(plan, "down_proj_bias", width_) : absent) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor weights = pass.routing_weights;
    if (runs_all_on_all_) return all_on_all(x, pass);
    if (kernel_of(up_) != ExpertWeights::Kernel::none) return packed(x, weights, pass);
    if (code_.experts == ModelCode::Experts::looped) return pass.training ? looped(x, weights, pass) : dense(x, pass);
    return is_batched(x, pass) ? batched(x, weights, pass) : grouped(x, weights, pass);
  }

 private:
  // A projection that an adapter or a quantiser makes for the call lives to its end.
  struct Made {
    Tensor up;
    Tensor down;
  };

  const Tensor& add_bias(const Blueprint& plan, std::string_view name, int64_t width) {
    return add_parameter(plan.runtime, name, {{experts_.count, width}, plan.dtype}, Parameter::Kind::vector);
  }

  Tensor activated(const Tensor& both) const {
    if (!experts_.has_gate) return activate(model_.activation, both);
    if (gate_ == ExpertParts::Gate::interleaved) {
      const Tensor gate = clamp(slice(both, -1, experts_.intermediate));
      const Tensor up = clamp(slice(both, -1, experts_.intermediate));
      const Tensor glu = activate(Activation::quick_gelu, gate);
      return mul(add_scalar(up), glu);
    }
    const Split halves(both);
    Tensor gate = halves.take(experts_.intermediate);
    Tensor up = halves.take(experts_.intermediate);
    if (gate_ == ExpertParts::Gate::clamped) {
      for (Tensor* half : {&gate, &up}) *half = clamp(*half);
    }
    return mul(activate(model_.activation, gate), up);
  }

  // The backward of picking one expert makes a gradient for all of them.
  Tensor looped(const Tensor& x, const Tensor& weights, Pass& pass) const {
    const Made made{(*up_)(x, pass), (*down_)(x, pass)};
    const auto project = [&](const Tensor& rows, const Tensor& all, const Tensor& biases) {
      const Tensor one =
          code_.loop_copies_experts ? index_rows(all, token_indexes(x.runtime(), {1})) : slice(all, 0, 1);
      const Tensor y = linear(rows, reshape(one, {all.size(1), all.size(2)}), {});
      return biases ? add(y, slice(biases, 0, 1)) : y;
    };
    return loop_over_experts(plan_, x, weights, x.dtype(), [&](int64_t, const Tensor& rows) {
      const Tensor both = project(rows, made.up, up_bias_);
      return project(activated(both), made.down, down_bias_);
    });
  }

  // `x` is [batches, rows, in], and `matrices` [batches, out, in].
  static Tensor in_batches(const Tensor& x, const Tensor& matrices) { return matmul(x, transpose(matrices, 1, 2)); }

  // Outside training, the loop gives way to every expert on every token.
  Tensor dense(const Tensor& x, Pass& pass) const {
    const auto project = [&](Tensor y, const Slot& projection, const Tensor& biases) {
      y = in_batches(y, (*projection)(x, pass));
      return biases ? add(y, reshape(biases, y.shape().with(1, 1))) : y;
    };
    const Tensor repeated = contiguous(expand(x, {experts_.count, x.size(0), width_}));
    const Tensor both = project(repeated, up_, up_bias_);
    std::array<Tensor, 3> locals;  // gpt-oss's gate, up and glu, which outlive the second product
    Tensor y = activated(both);
    if (gate_ == ExpertParts::Gate::interleaved) std::ranges::generate(locals, [&] { return clone(y); });
    y = project(y, down_, down_bias_);
    y = mul_scalar(y);
    return sum(y, 0);
  }

  Tensor all_on_all(const Tensor& x, Pass& pass) const {
    const auto project = [&](const Tensor& rows, const Slot& projection) {
      if (kernel_of(projection) == ExpertWeights::Kernel::none) return in_batches(rows, (*projection)(rows, pass));
      const Tensor y = (*projection)(reshape(rows, {rows.size(0) * rows.size(1), rows.size(2)}), pass);
      return reshape(y, rows.shape().with(2, y.size(-1)));
    };
    const Tensor both = project(x, up_);
    return project(activated(both), down_);
  }

  bool is_batched(const Tensor& x, const Pass& pass) const {
    if (code_.batches_experts == ModelCode::Batching::to_decode) return pass.past > 0;
    if (code_.batches_experts == ModelCode::Batching::never || x.requires_grad()) return false;
    const Layout expert({up_width_ + experts_.intermediate, width_}, x.dtype());
    return batching_is_faster(experts_, x.size(0), x.runtime().context().setup(), expert);
  }

  // batched_mm_experts_forward copies an expert's weights for each token that chose it.
  Tensor batched(const Tensor& x, const Tensor& weights, Pass& pass) const {
    const Tensor ids = token_indexes(x.runtime(), {weights.elements()});
    const Tensor repeated = index_rows(x, ids);
    Tensor copies;
    const auto project = [&](const Tensor& rows, const Slot& projection, const Tensor& biases) {
      {
        const auto part = counted_as(x.runtime(), Part::weight_copies);
        copies = index_rows((*projection)(x, pass), ids);
      }
      const Tensor y = in_batches(rows, copies);
      return biases ? add_into(y, reshape(index_rows(biases, ids), y.shape())) : y;
    };
    Tensor y = project(reshape(repeated, {ids.size(0), 1, width_}), up_, up_bias_);
    y = activated(y);
    y = project(y, down_, down_bias_);
    return weighted_sum(y, weights, x.dtype());
  }

  Tensor weighted_sum(const Tensor& rows, const Tensor& weights, DType dtype) const {
    const Shape by_token{weights.size(0), experts_.chosen, width_};
    return to(weighted_sum_in_chunks(reshape(rows, by_token), reshape(weights, by_token.with(2, 1))), dtype);
  }

  static ExpertWeights::Kernel kernel_of(const Slot& projection) {
    const auto* weights = dynamic_cast<const ExpertWeights*>(projection.get());
    return weights ? weights->kernel : ExpertWeights::Kernel::none;
  }

  // Quantised weights, in FP8's grouped kernels or in gpt-oss's, which also gather the rows and activate them.
  Tensor packed(const Tensor& x, const Tensor& weights, Pass& pass) const {
    const bool is_fused = kernel_of(up_) == ExpertWeights::Kernel::with_activation;
    const Tensor order = token_indexes(x.runtime(), {weights.elements()});
    const Tensor sorted = is_fused ? Tensor() : index_rows(x, order);
    Tensor y = is_fused ? x.runtime().empty({{order.size(0), experts_.intermediate}, x.dtype()}, "quantised experts")
                        : activated((*up_)(sorted, pass));
    const Tensor down = (*down_)(y, pass);
    y = kernel_of(down_) == ExpertWeights::Kernel::none ? grouped_linear(y, down) : down;
    if (is_fused) return x.runtime().empty(x.layout(), "quantised experts");
    return weighted_sum(index_rows(y, order), weights, x.dtype());
  }

  // grouped_mm_experts_forward.
  Tensor grouped(const Tensor& x, const Tensor& weights, Pass& pass) const {
    Runtime& runtime = x.runtime();
    const int64_t choices = weights.elements();
    const bool weighs_last = code_.experts == ModelCode::Experts::grouped_weighted_last;
    const Tensor order = token_indexes(runtime, {choices});
    const Tensor sorted = index_rows(x, token_indexes(runtime, {choices}));
    const Tensor sorted_weights = weighs_last ? Tensor() : index_rows(reshape(weights, {choices, 1}), order);
    Tensor row_biases;
    const auto project = [&](const Tensor& rows, const Tensor& all, const Tensor& biases) {
      if (biases) row_biases = index_rows(biases, order);
      Tensor y = grouped_linear(rows, all);
      if (biases) y = add_into(y, row_biases);
      return code_.experts == ModelCode::Experts::grouped_with_copies ? mul_scalar(y) : y;
    };
    Made made{(*up_)(x, pass), {}};
    Tensor output = project(sorted, made.up, up_bias_);
    output = activated(output);
    made.down = (*down_)(x, pass);
    output = project(output, made.down, down_bias_);
    if (weighs_last) {
      output = index_add(runtime.empty(output.layout(), "unsorted"), order, output);  // `index_copy_` saves the same
      return weighted_sum(output, weights, x.dtype());
    }
    Tensor y = mul(output, sorted_weights);
    y = index_rows(y, token_indexes(runtime, {choices}));
    return to(sum(reshape(y, {x.size(0), experts_.chosen, width_}), 1), x.dtype());
  }

  const Blueprint& plan_;
  const ModelCode& code_;
  const Architecture& model_;
  const Architecture::Experts& experts_;
  ExpertParts::Gate gate_;
  bool runs_all_on_all_;
  int64_t width_;
  int64_t up_width_;
  Slot& up_;
  Slot& down_;
  const Tensor& up_bias_;
  const Tensor& down_bias_;
};

}  // namespace

ExpertWeights::ExpertWeights(const Blueprint& plan, int64_t in, int64_t out)
    : whole({plan.model.experts.count, out, in}, plan.dtype) {
  add_parameter(plan.runtime, "", whole, Parameter::Kind::matrix);
}

Tensor ExpertWeights::forward(const Tensor& /*x*/, Pass& /*pass*/) { return parameters.front().tensor; }

Slot routed_experts(const Blueprint& plan, const ExpertParts& parts) {
  if (plan.code.dealing.kind != ModelCode::Dealing::Kind::none) return dealt_experts(plan, parts);
  if (has_fused_experts(plan.model, plan.code)) return std::make_unique<ExpertBank>(plan, parts);
  return std::make_unique<ExpertList>(plan, parts);
}

Tensor call_experts(Module& experts, const Tensor& x, const Tensor& weights, Pass& pass) {
  const Scoped routing(pass.routing_weights, weights);
  return experts(x, pass);
}

}  // namespace willfit
