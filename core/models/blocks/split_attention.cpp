// DeepSpeed's sequence/layer.py and its copies; ring-flash-attn; ms-swift's sequence_parallel/zigzag_ring_attn.py.
#include "models/blocks/split_attention.h"

#include <array>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// `all_to_all_single` wants the ranks on the first axis. Sorting copies on one side, and with several rows on both.
Tensor all_to_all(Runtime& runtime, const Layout& result, int64_t ranks) {
  if (!runtime.stopped)
    runtime.work.bytes_sent += static_cast<double>(result.bytes()) * (1 - 1 / static_cast<double>(ranks));
  const Tensor sent = runtime.empty(result, "all to all");
  const Tensor received = result.shape[0] > 1 ? runtime.empty(result, "all to all") : Tensor();
  return runtime.empty(result, "all to all");
}

Tensor trade(const Tensor& x, const Shape& shape, int64_t ranks) {
  Op op("all to all", x);
  return op.finish(all_to_all(op.runtime, {shape, x.dtype()}, ranks), [ranks](Backward& step) {
    step.pass(0, all_to_all(step.runtime, {step.shape(0), step.dtype(0)}, ranks));
  });
}

// What the ring's Python allocates around the kernels. Sizes count values.
struct RingSizes {
  int64_t queries = 0;
  int64_t pairs = 0;  // keys and values
  int32_t ranks = 1;
  int32_t groups = 1;  // of heads, where they are gathered in turn
  SequenceSplit::Ring kind = SequenceSplit::Ring::passed;
  DType dtype = DType::bfloat16;

  double flops(int64_t tokens) const { return 2 * static_cast<double>(queries) * static_cast<double>(tokens * ranks); }
};

class RingBuffers {
 public:
  RingBuffers(Runtime& runtime, const RingSizes& sizes) : runtime_(runtime), sizes_(sizes) {}

  void forward() {
    if (is_by_head()) {
      hold(2, sizes_.ranks * some(sizes_.pairs), sizes_.dtype);  // this group's, and the next one's
      hold(1, sizes_.queries, sizes_.dtype);                     // the results, until they are joined
      return;
    }
    hold_other_keys();
    hold(1, sizes_.queries, sizes_.dtype);
    const std::array merging{wide_queries(), wide_queries(), wide_queries()};  // the step's, a difference and a product
    held_.push_back(wide_queries());
  }

  void backward() {
    if (is_by_head()) {
      hold(3, sizes_.ranks * some(sizes_.pairs), sizes_.dtype);  // the third takes their gradients
      hold(1, some(sizes_.queries), DType::float32);             // the kernel's own sum
      return;
    }
    hold_other_keys();
    hold(1, sizes_.queries + sizes_.pairs, sizes_.dtype);  // one step's gradients
    hold(2, sizes_.queries, DType::float32);               // their sum, and the kernel's own
    hold(2, sizes_.pairs, DType::float32);                 // sent and received
    if (sizes_.kind != SequenceSplit::Ring::passed_twice) return;
    hold(1, sizes_.ranks * sizes_.queries, sizes_.dtype);    // each step's result
    hold(2, sizes_.ranks * sizes_.queries, DType::float32);  // the merge so far, and the result's gradient
  }

 private:
  bool is_by_head() const { return sizes_.kind == SequenceSplit::Ring::gathered_by_head; }
  int64_t some(int64_t values) const { return values / sizes_.groups; }
  Tensor wide_queries() const { return runtime_.empty({{sizes_.queries}, DType::float32}, "ring attention"); }

  void hold(int copies, int64_t values, DType dtype) {
    for (int i = 0; i < copies; ++i) held_.push_back(runtime_.empty({{values}, dtype}, "ring attention"));
  }

  void hold_other_keys() {
    if (sizes_.kind == SequenceSplit::Ring::gathered) {
      hold(1, (sizes_.ranks + 1) * sizes_.pairs, sizes_.dtype);  // with its own, joined to be sent
    } else {
      hold(sizes_.ranks > 2 ? 2 : 1, sizes_.pairs, sizes_.dtype);  // this step's, and the next one's
    }
  }

  Runtime& runtime_;
  RingSizes sizes_;
  std::vector<Tensor> held_;
};

// From some tokens of all heads to all tokens of some heads. Key heads are repeated until each rank gets one.
Heads scatter_heads(const Heads& heads, int64_t ranks) {
  Heads result = heads;
  for (Tensor* x : {&result.key, &result.value}) {
    if (x->size(1) < ranks) *x = repeat_heads(*x, round_up(ranks, x->size(1)));
  }
  for (Tensor* x : {&result.query, &result.key, &result.value}) {
    const Shape shape{x->size(0), x->size(2) * ranks, ceil_div(x->size(1), ranks), x->size(3)};
    *x = transpose(trade(*x, shape, ranks), 1, 2);
  }
  return result;
}

Tensor ring_attention(const Heads& heads, const SequenceSplit& split) {
  const DType dtype = is_half(heads.value.dtype()) ? heads.value.dtype() : DType::bfloat16;
  const Tensor query = transpose(to(heads.query, dtype), 1, 2);
  const Tensor key = contiguous(transpose(to(heads.key, dtype), 1, 2));
  const Tensor value = contiguous(transpose(to(heads.value, dtype), 1, 2));
  const RingSizes sizes{.queries = query.elements(),
                        .pairs = key.elements() + value.elements(),
                        .ranks = static_cast<int32_t>(split.ring),
                        .groups = static_cast<int32_t>(ceil_div(key.size(2), split.heads_at_once)),
                        .kind = split.kind,
                        .dtype = dtype};
  Op op("ring attention", query, key, value);
  op.count(sizes.flops(query.size(1)));
  if (!op.runtime.stopped) op.runtime.work.bytes_sent += static_cast<double>(2 * sizes.pairs * (split.ring - 1));
  RingBuffers buffers(op.runtime, sizes);
  buffers.forward();
  Tensor output = op.empty({query.shape().with(3, value.size(3)), dtype});
  for (const Tensor& saved : {query, key, value, output, op.empty({query.shape().with(3, 1), DType::float32})}) {
    op.save(saved);
  }
  return op.finish(std::move(output), [sizes](Backward& step) {
    step.runtime.work.flops += 2.5 * sizes.flops(step.shape(0)[1]);
    step.runtime.work.bytes_sent += static_cast<double>(6 * sizes.pairs * sizes.ranks);
    RingBuffers again(step.runtime, sizes);
    again.backward();
    for (int i = 0; i < 3; ++i) step.make(i);
  });
}

}  // namespace

void need_whole_rows(const Pass& pass, std::string_view layer_kind) {
  if (pass.batch.split.ranks() == 1) return;
  throw NotModelled(text("{} over rows that are split among cards is not modelled", layer_kind));
}

Tensor attend_across_ranks(const Blueprint& plan, const Heads& heads, const Tensor& mask, const Tensor& stored_mask,
                           Pass& pass, const Tensor& sinks) {
  const SequenceSplit& split = pass.batch.split;
  if (split.ranks() == 1) return attend(plan, heads, mask, stored_mask, pass, sinks);
  const Heads own = split.ulysses > 1 ? scatter_heads(heads, split.ulysses) : heads;
  Tensor output = split.ring > 1 ? ring_attention(own, split) : attend(plan, own, mask, stored_mask, pass, sinks);
  if (split.ulysses == 1) return output;
  return trade(output, output.shape().with(1, heads.query.size(2)).with(2, heads.query.size(1)), split.ulysses);
}

}  // namespace willfit
