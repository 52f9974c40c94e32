// torchtitan's models/moe/moe.py and utils.py, and distributed/expert_parallel.py. Tokens are dealt out evenly.
#include "models/blocks/sorted_experts.h"

#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class SortedMixture : public Module {
 public:
  SortedMixture(const Blueprint& plan, const SortedExperts& options)
      : options_(options),
        chosen_(plan.model.experts.chosen),
        held_(ceil_div(plan.model.experts.count, options.ranks)),
        gate_(add_stack(plan, "experts.w1", false)),
        down_(add_stack(plan, "experts.w2", true)),
        up_(add_stack(plan, "experts.w3", false)),
        router_(add_child("router.gate", make_linear(plan, plan.model.hidden, plan.model.experts.count))),
        shared_(plan.model.experts.shared > 0 ? &add_child("shared_experts", gated_mlp(plan, plan.model.experts.shared))
                                              : nullptr) {}

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    const int64_t hidden = input.size(-1);
    const Tensor x = reshape(input, {input.elements() / hidden, hidden});
    const int64_t tokens = x.size(0);
    Tensor scores = to((*router_)(x, pass), DType::float32);
    scores = softmax(scores);
    scores = topk(scores, chosen_).first;
    const Tensor order = indexes(x, ceil_div(tokens * chosen_, options_.token_ranks));
    Tensor routed = index_rows(x, order);
    if (options_.weighs_inputs) {
      routed = to(routed, DType::float32);
      routed = mul(routed, index_rows(reshape(scores, {tokens * chosen_, 1}), order));
      routed = to(routed, x.dtype());
    }
    const Tensor results = run_experts(routed, pass);
    const Tensor shared = shared_ ? (**shared_)(x, pass) : Tensor();
    const Tensor unsorted = reshape(scatter_rows(results, order, tokens * chosen_), {tokens, chosen_, hidden});
    Tensor y = options_.weighs_inputs ? sum(unsorted, 1)
                                      : matmul(reshape(scores, {tokens, 1, chosen_}), to(unsorted, DType::float32));
    y = reshape(to(y, x.dtype()), x.shape());
    return reshape(shared ? add(shared, y) : y, input.shape());
  }

 private:
  static Tensor indexes(const Tensor& x, int64_t count) { return x.runtime().empty({{count}, DType::int64}, "order"); }

  const Tensor& add_stack(const Blueprint& plan, std::string_view name, bool narrows) {
    const int64_t width = ceil_div(plan.model.experts.intermediate, options_.strips);
    const Shape shape = narrows ? Shape{held_, plan.model.hidden, width} : Shape{held_, width, plan.model.hidden};
    return add_parameter(plan.runtime, name, {shape, plan.dtype}, Parameter::Kind::matrix);
  }

  Tensor exchanged(const Tensor& x, const Pass& pass) const {
    if (options_.ranks == 1) return x;
    x.runtime().work.bytes_sent += static_cast<double>(2 * x.layout().bytes());  // backward sends as much
    return unless_kept(pass, [&] { return clone(x); });
  }

  // Each expert's rows are padded for the grouped product, and the padding is dropped again.
  Tensor run_experts(const Tensor& routed, const Pass& pass) const {
    constexpr int64_t alignment = 8;
    const Tensor order = indexes(routed, round_up(routed.size(0) + held_ * alignment, alignment));
    Tensor x = clone(exchanged(routed, pass));
    x = to(index_rows(x, order), DType::bfloat16);
    Tensor y = silu(grouped_linear(x, to(gate_, x.dtype())));
    y = mul(y, grouped_linear(x, to(up_, x.dtype())));
    y = grouped_linear(y, to(down_, x.dtype()));
    y = scatter_rows(to(y, routed.dtype()), order, routed.size(0));
    return exchanged(y, pass);
  }

  SortedExperts options_;
  int64_t chosen_;
  int64_t held_;  // by this rank
  const Tensor& gate_;
  const Tensor& down_;
  const Tensor& up_;
  Slot& router_;
  Slot* shared_;
};

}  // namespace

void use_sorted_experts(Architecture& model, const SortedExperts& options) {
  model.build_body = [dense = model.build_body, options](const Blueprint& plan) {
    Slot body = dense(plan);
    size_t index = 0;
    for_each_slot(*body, [&](std::string_view, Slot& layer) {
      if (!dynamic_cast<DecoderLayer*>(layer.get()) || !plan.model.experts.in_layer[index++]) return;
      for (Module::Child& child : layer->children) {
        if (child.name == "mlp") child.slot = std::make_unique<SortedMixture>(plan, options);
      }
    });
    return body;
  };
}

}  // namespace willfit
