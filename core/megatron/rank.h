#pragma once

#include <array>
#include <vector>

#include "megatron/options.h"
#include "models/architecture.h"
#include "tensor/runtime.h"

namespace willfit::megatron {

// What all modules of one process share: the options, and the buffers that are made once and never freed.
class Rank {
 public:
  Rank(Runtime& owner, const Architecture& architecture, const Options& chosen)
      : runtime(owner), model(architecture), options(chosen), degrees(chosen.degrees), kernels(chosen.kernels) {}

  // Among how many ranks the tokens between two layers are split.
  int64_t sequence_shares() const { return degrees.splits_sequence ? degrees.tensor : 1; }
  // Counts a collective over `ranks` that leaves this many bytes on each.
  void send(int64_t bytes, int64_t ranks) const;

  // A view of `GlobalMemoryBuffer`, which only grows.
  Tensor global_buffer(const Layout& layout);
  // What backward returns for a weight whose gradient went straight into the buffer: one tensor for each shape.
  Tensor dummy_gradient(const Layout& layout);
  // Transformer Engine has cuBLAS workspaces of its own.
  void use_workspace(bool grouped);
  // The buffers through which it overlaps tensor parallelism's collectives. They lie outside the allocator.
  void make_user_buffers(const Shape& activations);
  void make_deep_ep_buffers();

  Runtime& runtime;
  const Architecture& model;
  const Options& options;
  const Degrees& degrees;
  const Kernels& kernels;

 private:
  void add_workspaces(int count);

  Tensor global_buffer_;
  std::vector<Tensor> dummy_gradients_;
  std::vector<Tensor> lasting_;
  std::array<bool, 2> has_workspace_{};
};

// A copy with another first axis, whose backward is the opposite: a gather, a reduce-scatter, an exchange or a sort.
Tensor redistribute(const char* name, const Tensor& x, int64_t length, const Rank& rank, int64_t ranks);

// `CheckpointWithoutOutput`: frees `dropped`, and makes it again when the gradient of `y` arrives.
Tensor drop_until_backward(const Tensor& y, const Tensor& dropped);

}  // namespace willfit::megatron
