#include "megatron/rank.h"

#include <algorithm>
#include <utility>

#include "models/blocks/dealt_experts.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit::megatron {

void Rank::send(int64_t bytes, int64_t ranks) const {
  if (runtime.stopped) return;
  runtime.work.bytes_sent += static_cast<double>(bytes) * static_cast<double>(ranks - 1) / static_cast<double>(ranks);
}

Tensor Rank::global_buffer(const Layout& layout) {
  if (!global_buffer_ || global_buffer_.elements() < layout.elements) {
    global_buffer_ = runtime.empty(layout, {.op = "global memory buffer", .part = Part::communication});
  }
  return runtime.view(global_buffer_, layout);
}

Tensor Rank::dummy_gradient(const Layout& layout) {
  const auto known = std::ranges::find(dummy_gradients_, layout.shape, &Tensor::shape);
  if (known != dummy_gradients_.end()) return detach(*known);
  return detach(
      dummy_gradients_.emplace_back(runtime.empty(layout, {.op = "dummy gradient", .part = Part::gradients})));
}

// cpp_extensions/gemm.py
void Rank::add_workspaces(int count) {
  const int64_t bytes = runtime.context().setup().compute_capability >= 90 ? 32 * MiB + KiB : 4 * MiB;
  const Label label{.op = "Transformer Engine's workspace", .part = Part::workspace};
  for (int i = 0; i < count; ++i) lasting_.push_back(runtime.empty({{bytes}, DType::uint8}, label));
}

void Rank::use_workspace(bool grouped) {
  constexpr int streams = 4;
  if (!std::exchange(has_workspace_[grouped ? 1 : 0], true)) add_workspaces(grouped ? streams : 1);
}

// `initialize_ub` makes one for each of ten products, and a workspace for each of three streams.
void Rank::make_user_buffers(const Shape& activations) {
  const Label label{.op = "user buffer", .part = Part::communication};
  for (int i = 0; i < 10; ++i) {
    lasting_.push_back(runtime.empty_in(runtime.context().direct(), {activations, options.dtype}, label));
  }
  add_workspaces(3);
}

void Rank::make_deep_ep_buffers() {
  lasting_.push_back(deep_ep_buffers(runtime, model.hidden, degrees.expert * degrees.expert_tensor));
}

Tensor redistribute(const char* name, const Tensor& x, int64_t length, const Rank& rank, int64_t ranks) {
  Op op(name, x);
  Tensor y = op.empty({x.shape().with(0, length), x.dtype()});
  const int64_t bytes = std::max(x.layout().bytes(), y.layout().bytes());
  rank.send(bytes, ranks);
  return op.finish(std::move(y), [&rank, bytes, ranks](Backward& step) {
    rank.send(bytes, ranks);
    step.make(0);
  });
}

Tensor drop_until_backward(const Tensor& y, const Tensor& dropped) {
  Op op("recomputed", y);
  if (!op.node()) return y;
  op.keep(dropped);
  dropped.release_memory();
  return op.finish(detach(y), [](Backward& step) {
    step.overwrite(0, {{step.node.saved->storage->bytes}, DType::uint8}).restore_memory();
    step.pass(0, step.grad);
  });
}

}  // namespace willfit::megatron
