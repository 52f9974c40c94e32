#include "models/blocks/experts.h"

#include <algorithm>

#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class Mixture : public Module {
 protected:
  Mixture(const Blueprint& blueprint, Linear::Form router_form)
      : plan(blueprint),
        experts(plan.model.experts),
        router_(add_child("gate", make_linear(plan, plan.model.hidden, experts.count, false, router_form))) {}

  // `x` is [tokens, hidden] and `weights` [tokens, chosen].
  virtual Tensor apply_experts(const Tensor& x, const Tensor& weights, Pass& pass) = 0;

  Tensor forward(const Tensor& input, Pass& pass) override {
    const Tensor x = reshape(input, {input.size(0) * input.size(1), input.size(2)});
    const Tensor logits = (*router_)(x, pass);
    if (pass.router_logits) pass.router_logits->push_back(logits);
    auto [weights, chosen] = topk(softmax(logits, DType::float32), experts.chosen);
    if (experts.normalizes_weights) weights = normalize(weights);
    if (!experts.weighs_in_float || plan.code.experts == ModelCode::Experts::looped) {
      weights = to(weights, plan.code.experts == ModelCode::Experts::looped ? x.dtype() : logits.dtype());
    }
    return reshape(apply_experts(x, weights, pass), input.shape());
  }

  Tensor indexes(int64_t count) const { return plan.runtime.empty({{count}, DType::int64}, "token indexes"); }

  const Blueprint& plan;
  const Architecture::Experts& experts;

 private:
  Slot& router_;
};

class LoopedExperts : public Mixture {
 public:
  LoopedExperts(const Blueprint& blueprint, const MlpNames& names) : Mixture(blueprint, Linear::Form::standard) {
    auto list = std::make_unique<ModuleList>();
    for (int64_t i = 0; i < experts.count; ++i) {
      each_.push_back(&list->append(gated_mlp(plan, experts.intermediate, names)));
    }
    add_child("experts", std::move(list));
  }

 protected:
  Tensor apply_experts(const Tensor& x, const Tensor& weights, Pass& pass) override {
    Tensor result = plan.runtime.empty({x.shape(), x.dtype()}, "zeros");
    const Tensor one_hot = plan.runtime.empty({{x.size(0), experts.chosen, experts.count}, DType::int64}, "one_hot");
    const int64_t choices = weights.elements();
    Tensor rows;
    Tensor output;
    for (int64_t i = 0; i < std::min(experts.count, choices); ++i) {
      const int64_t share = ceil_div(choices - i, experts.count);
      const Tensor index = plan.runtime.empty({{share, 2}, DType::int64}, "token indexes");
      rows = index_rows(reshape(x, x.shape()), index);
      {
        const Tensor unweighted = (**each_[i])(rows, pass);
        output = mul(unweighted, index_rows(reshape(weights, {choices, 1}), index));
      }
      result = index_add(result, index, to(output, x.dtype()));
    }
    return result;
  }

 private:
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

// transformers 5, integrations/moe.py: grouped_mm_experts_forward.
class ExpertBank : public Module {
 public:
  explicit ExpertBank(const Blueprint& plan)
      : model_(plan.model),
        copies_(plan.code.experts == ModelCode::Experts::grouped_with_copies),
        gate_up_(add_child("gate_up_proj",
                           std::make_unique<ExpertWeights>(plan, model_.hidden, 2 * model_.experts.intermediate))),
        down_(add_child("down_proj",
                        std::make_unique<ExpertWeights>(plan, model_.experts.intermediate, model_.hidden))) {}

  // Of the last call. Those that were made for it live until its caller has summed the result.
  std::array<Tensor, 2> weights_used;

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor gate_up = (*gate_up_)(x, pass);
    Tensor y = grouped_linear(x, gate_up);
    if (copies_) y = mul_scalar(y);
    y = gated(y);
    const Tensor down = (*down_)(x, pass);
    y = grouped_linear(y, down);
    weights_used = {gate_up, down};
    return copies_ ? mul_scalar(y) : y;
  }

 private:
  Tensor gated(const Tensor& both) const {
    const Split halves(both);
    const Tensor gate = halves.take(model_.experts.intermediate);
    const Tensor up = halves.take(model_.experts.intermediate);
    return mul(activate(model_.activation, gate), up);
  }

  const Architecture& model_;
  bool copies_;
  Slot& gate_up_;
  Slot& down_;
};

class GroupedExperts : public Mixture {
 public:
  explicit GroupedExperts(const Blueprint& blueprint)
      : Mixture(blueprint, Linear::Form::bare),
        bank_(add_child("experts", std::make_unique<ExpertBank>(plan))),
        weights_used_(dynamic_cast<ExpertBank&>(*bank_).weights_used) {
    if (experts.come_before_router) children.reverse();
  }

 protected:
  Tensor apply_experts(const Tensor& x, const Tensor& weights, Pass& pass) override {
    const int64_t choices = weights.elements();
    const Shape by_token{x.size(0), experts.chosen, x.size(1)};
    const Tensor order = indexes(choices);
    const Tensor sorted = index_rows(x, indexes(choices));
    if (plan.code.experts == ModelCode::Experts::grouped_weighted_last) {
      Tensor y = (*bank_)(sorted, pass);
      const auto used = std::exchange(weights_used_, {});
      y = index_add(plan.runtime.empty(y.layout(), "unsorted"), order, y);  // `index_copy_` saves the same
      return to(weighted_sum_in_chunks(reshape(y, by_token), reshape(weights, by_token.with(2, 1))), x.dtype());
    }
    const Tensor sorted_weights = index_rows(reshape(weights, {choices, 1}), order);
    const Tensor output = (*bank_)(sorted, pass);
    const auto used = std::exchange(weights_used_, {});
    Tensor y = mul(output, sorted_weights);
    y = index_rows(y, indexes(choices));
    return to(sum(reshape(y, by_token), 1), x.dtype());
  }

 private:
  Slot& bank_;
  std::array<Tensor, 2>& weights_used_;
};

}  // namespace

ExpertWeights::ExpertWeights(const Blueprint& plan, int64_t in, int64_t out)
    : whole({plan.model.experts.count, out, in}, plan.dtype) {
  add_parameter(plan.runtime, "", whole, Parameter::Kind::matrix);
}

Tensor ExpertWeights::forward(const Tensor& /*x*/, Pass& /*pass*/) { return parameters.front().tensor; }

Slot mixture_of_experts(const Blueprint& plan, const MlpNames& names) {
  if (plan.code.experts == ModelCode::Experts::looped) return std::make_unique<LoopedExperts>(plan, names);
  return std::make_unique<GroupedExperts>(plan);
}

}  // namespace willfit
