// flash-linear-attention 0.6.2, fla/ops/gated_delta_rule: what its Python allocates around the Triton kernels.
#include <utility>

#include "models/recurrent/delta_rule.h"
#include "tensor/op.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

// In that library's words: w, u, h and v_new. Forward and backward both make them.
struct ChunkStates {
  ChunkStates(Runtime& runtime, const Layout& values, int64_t key_width) {
    const Shape& shape = values.shape;
    const Shape each_chunk{shape[0], ceil_div(shape[1], delta_chunk), shape[2], key_width, shape[3]};
    reading_key = runtime.empty({shape.with(3, key_width), values.dtype}, "solved keys");
    solved_value = runtime.empty(values, "solved values");
    states = runtime.empty({each_chunk, values.dtype}, "chunk states");
    new_value = runtime.empty(values, "new values");
    runtime.work.flops += static_cast<double>(values.elements) * static_cast<double>(6 * (key_width + delta_chunk));
  }

  Tensor reading_key;
  Tensor solved_value;
  Tensor states;
  Tensor new_value;
};

void delta_rule_backward(Backward& step, int64_t key_heads, int64_t key_width) {
  const Tensor grad = contiguous(step.grad);
  const Layout keys(grad.shape().with(2, key_heads).with(3, key_width), grad.dtype());
  std::array<Tensor, 2> normed;  // the gradients of the normalised queries and keys
  {
    const ChunkStates again(step.runtime, grad.layout(), key_width);
    Tensor values = step.temporary(grad.layout());
    const Tensor states = step.temporary(again.states.layout());
    values = step.temporary(grad.layout());
    for (Tensor& each : normed) each = step.temporary(again.reading_key.layout());
    step.pass(2, step.temporary(grad.layout()));
    for (Tensor& each : normed) each = key_heads == grad.size(2) ? each : step.temporary(keys);
  }
  for (Tensor& each : normed) each = step.temporary(keys);
  for (int i = 0; i < 2; ++i) step.pass(i, normed[i]);
}

}  // namespace

Scanned fused_delta_rule(const DeltaInputs& x, bool returns_state) {
  const Tensor query = contiguous(x.query);
  const Tensor key = contiguous(x.key);
  const Tensor value = also_reading(contiguous(x.value), x.beta, x.decay);
  Op op("chunk_gated_delta_rule", query, key, value);
  const Layout scales(key.shape().with(3, 1), DType::float32);
  const std::array saved{op.like(query),
                         op.empty(scales),
                         op.like(key),
                         op.empty(scales),
                         op.like(x.decay),
                         op.empty({value.shape().with(3, delta_chunk), key.dtype()}),
                         value};
  const ChunkStates states(op.runtime, value.layout(), key.size(3));
  const Tensor state = returns_state ? op.empty(x.state()) : Tensor();
  Tensor output = op.like(value);
  for (const Tensor& tensor : saved) op.save(tensor);
  const auto backward = [heads = key.size(2), width = key.size(3)](Backward& step) {
    delta_rule_backward(step, heads, width);
  };
  return {op.finish(std::move(output), backward), state};
}

Scanned fused_delta_rule_step(const DeltaInputs& x) {
  const DeltaInputs copies{contiguous(x.query), contiguous(x.key), contiguous(x.value)};
  Op op("fused_recurrent_gated_delta_rule", copies.value);
  return {op.like(copies.value), op.empty(x.state())};
}

}  // namespace willfit
