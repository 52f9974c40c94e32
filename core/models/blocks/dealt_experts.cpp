// VeOmni's ops/kernels/moe/group_gemm.py and distributed/moe, and AutoModel's components/moe/experts.py. Tokens are
// dealt out evenly, so a rank gets as many as it sends.
#include "models/blocks/dealt_experts.h"

#include <algorithm>

#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// A sort, an exchange or a sum of rows, whose backward is the opposite and saves only indexes.
Tensor with_rows(const char* name, const Tensor& x, int64_t rows) {
  Op op(name, x);
  return op.finish(op.empty({x.shape().with(0, rows), x.dtype()}), [](Backward& step) { step.make(0); });
}

// Gives the routing weights their gradient, where a kernel applies them.
Tensor beside_weights(const Tensor& rows, const Tensor& weights) {
  Op op("routing weights", rows, weights);
  op.save(weights);
  return op.finish(op.runtime.view(rows, rows.layout()), [](Backward& step) {
    step.pass(0, step.grad);
    step.make(1);
  });
}

// A compiled activation, which is then weighted.
Tensor activated_in_kernel(const Tensor& both, int64_t width) {
  Op op("weighted activation", both);
  op.save(both);
  return op.finish(op.empty({both.shape().with(1, width), both.dtype()}), [](Backward& step) { step.make(0); });
}

// One autograd function for both products. All of its backward's locals live until it returns.
Tensor veomni_products(const Tensor& rows, const Tensor& up, const Tensor& down, bool weighs) {
  const int64_t width = down.size(2);
  const double flops = 6 * static_cast<double>(rows.elements()) * static_cast<double>(width);
  Op op("grouped experts", rows, up, down);
  op.count(flops);
  const auto inner = [&](int64_t times) { return op.empty({{rows.size(0), times * width}, rows.dtype()}); };
  const Tensor both = inner(2);
  const Tensor gate = inner(1);
  const Tensor products = inner(weighs ? 2 : 1);
  const Tensor output = op.like(rows);
  op.save(rows);
  op.save(both);
  if (weighs) op.save(products);
  return op.finish(output, [width, flops](Backward& step) {
    const auto locals = [&](int64_t times) {
      return step.temporary({{step.grad.size(0), times * width}, step.grad.dtype()});
    };
    step.runtime.work.flops += 2 * flops;
    const Tensor before = locals(3);
    step.make(2);
    const Tensor halves = locals(3);
    const Tensor joined = locals(2);
    step.make(0);
    step.make(1);
  });
}

class DealtExperts : public Module {
 public:
  DealtExperts(const Blueprint& plan, const ExpertParts& parts)
      : experts_(plan.model.experts),
        dealing_(plan.code.dealing),
        width_(experts_.latent > 0 ? experts_.latent : plan.model.hidden),
        up_width_((experts_.has_gate ? 2 : 1) * experts_.intermediate),
        up_(add_stack(plan, "gate_up_proj", up_width_, width_)),
        down_(add_stack(plan, "down_proj", width_, experts_.intermediate)),
        up_bias_(parts.biased ? add_stack(plan, "gate_up_proj_bias", up_width_, 1) : absent),
        down_bias_(parts.biased ? add_stack(plan, "down_proj_bias", width_, 1) : absent) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    const Tensor weights = pass.routing_weights;
    if (dealing_.kind == Kind::deep_ep) return through_deep_ep(x, weights);
    if (dealing_.kind == Kind::gathered) return on_all_tokens(x, weights);
    return dealing_.ranks > 1 ? through_all_to_all(x, weights) : in_one_kernel(x, weights);
  }

 private:
  using Kind = ModelCode::Dealing::Kind;

  const Tensor& add_stack(const Blueprint& plan, std::string_view name, int64_t out, int64_t in) {
    const Shape shape{experts_.count / dealing_.ranks, out, in};
    return add_parameter(plan.runtime, name, {shape, plan.dtype}, Parameter::Kind::matrix);
  }

  static Tensor exchanged(const Tensor& x, int64_t rows) {
    x.runtime().work.bytes_sent += static_cast<double>(2 * x.layout().bytes());  // backward sends as much
    return with_rows("exchanged tokens", x, rows);
  }

  // The results are added up in fp32.
  static Tensor added_into(const Tensor& rows, const Shape& shape) {
    const Tensor zeros = rows.runtime().empty({shape, DType::float32}, "zeros");
    const Tensor wide = to(rows, DType::float32);
    Op op("scatter_add_", wide);
    return op.finish(zeros, [](Backward& step) { step.make(0); });
  }

  Tensor in_one_kernel(const Tensor& x, const Tensor& weights) const {
    Tensor y = with_rows("sorted tokens", x, weights.elements());
    y = veomni_products(beside_weights(y, weights), up_, down_, true);
    return with_rows("summed tokens", y, x.size(0));
  }

  Tensor through_all_to_all(const Tensor& x, const Tensor& weights) const {
    const int64_t choices = weights.elements();
    const Tensor one_hot = x.runtime().empty({{choices, experts_.count}, DType::int64}, "one_hot");
    Tensor arrived;
    {
      const Tensor outgoing = with_rows("sorted tokens", x, choices);
      arrived = exchanged(outgoing, choices);
      arrived = with_rows("sorted tokens", arrived, choices);
    }
    const Tensor results = veomni_products(arrived, up_, down_, false);
    const Tensor sorted = with_rows("sorted tokens", results, choices);
    const Tensor returned = exchanged(sorted, choices);
    const Tensor weighted = mul(returned, reshape(weights, {choices, 1}));
    return to(added_into(weighted, x.shape()), x.dtype());
  }

  // Each expert's bias is added to its own rows, which are then joined.
  static Tensor projected(const Tensor& rows, const Tensor& stack, const Tensor& biases) {
    Tensor y = grouped_linear(rows, stack);
    if (!biases) return y;
    return clone(add(y, reshape(slice(biases, 0, 1), {1, biases.size(1)})));
  }

  Tensor automodel_products(const Tensor& rows, const Tensor& weights) const {
    Tensor y = projected(rows, up_, up_bias_);
    y = activated_in_kernel(beside_weights(y, weights), experts_.intermediate);
    return projected(y, down_, down_bias_);
  }

  // A token travels once to each rank that has one of its experts.
  Tensor through_deep_ep(const Tensor& x, const Tensor& weights) const {
    const int64_t received = x.size(0) * std::min(experts_.chosen, dealing_.ranks);
    Tensor rows = exchanged(x, received);
    rows = with_rows("sorted tokens", rows, weights.elements());
    const Tensor results = automodel_products(rows, weights);
    const Tensor summed = with_rows("summed tokens", results, received);
    return exchanged(summed, x.size(0));
  }

  // Every rank gathers the tokens of all, and the results are reduced whole.
  Tensor on_all_tokens(const Tensor& x, const Tensor& weights) const {
    const Tensor all = exchanged(x, x.size(0) * dealing_.ranks);
    const Tensor rows = with_rows("sorted tokens", all, weights.elements());
    Tensor y = added_into(automodel_products(rows, weights), all.shape());
    y = add(y, mul_scalar(all));
    y = exchanged(y, y.size(0));
    return to(slice(y, 0, x.size(0)), x.dtype());
  }

  const Architecture::Experts& experts_;
  ModelCode::Dealing dealing_;
  int64_t width_;
  int64_t up_width_;
  const Tensor& up_;
  const Tensor& down_;
  const Tensor& up_bias_;
  const Tensor& down_bias_;
};

// Buffer.get_dispatch_config: the tokens that a channel holds from each card of its node.
int64_t tokens_in_channel(int64_t ranks) {
  if (ranks <= 8) return 256;
  if (ranks <= 64) return 288;
  if (ranks <= 96) return 480;
  return ranks <= 128 ? 560 : 720;
}

}  // namespace

Slot dealt_experts(const Blueprint& plan, const ExpertParts& parts) {
  return std::make_unique<DealtExperts>(plan, parts);
}

// DeepEP's csrc/config.hpp, at its default of 20 multiprocessors.
Tensor deep_ep_buffers(Runtime& runtime, int64_t hidden, int64_t ranks) {
  constexpr int64_t channels = 10;
  constexpr int64_t cards_in_node = 8;
  constexpr int64_t tokens_from_node = 128;
  constexpr int64_t workspace = 32 * MiB;
  const int64_t token = 2 * hidden + int64_t{128} * (8 + 4 + 4);  // with room for indexes, weights and scales
  const int64_t within = std::min(ranks, cards_in_node) * tokens_in_channel(ranks);
  const int64_t between = ranks > cards_in_node ? 2 * (ranks / cards_in_node) * tokens_from_node : 0;
  return runtime.empty_in(runtime.context().direct(),
                          {{workspace + channels * (within + between) * token}, DType::uint8},
                          {.op = "DeepEP's buffers", .part = Part::communication});
}

}  // namespace willfit
