// mamba-ssm 2.3.2, ops/triton/ssd_combined.py: what its Python allocates around the Triton kernels.
// Partial sums that it splits by the card's number of processors count once: they take at most one tile for each.
#include <utility>

#include "models/recurrent/mamba_scan.h"
#include "tensor/autocast.h"
#include "tensor/op.h"
#include "tensor/scan_ops.h"

namespace willfit {
namespace {

class ScanKernels {
 public:
  // `like` is any tensor of [rows, tokens, ...] in the dtype of the activations.
  ScanKernels(const Tensor& like, const MambaShapes& shapes)
      : runtime_(like.runtime()),
        shapes_(shapes),
        rows_(like.size(0)),
        tokens_(like.size(1)),
        chunks_(ceil_div(tokens_, shapes.chunk)),
        dtype_(like.dtype()) {}

  Tensor by_token(int64_t width, const char* name) const {
    return runtime_.empty({{rows_, tokens_, width}, dtype_}, name);
  }

  // _mamba_chunk_scan_combined_fwd. Its caller holds the second part until it returns.
  std::pair<Scanned, std::array<Tensor, 3>> forward() const {
    const Tensor steps = by_head(1);
    const Tensor sums = by_head(1);
    Tensor passed = states(DType::float32);
    const Tensor last = runtime_.empty({{rows_, shapes_.heads, shapes_.width, shapes_.state}, DType::float32}, "state");
    passed = states(dtype_);
    const Tensor products = scores();
    const Tensor output = by_token(shapes_.inner(), "scan");
    runtime_.work.flops +=
        static_cast<double>(output.elements()) * static_cast<double>((2 * shapes_.chunk) + (4 * shapes_.state));
    return {{output, last}, {sums, steps, passed}};
  }

  // _mamba_chunk_scan_combined_bwd, but for the gradients that it is given a place for.
  void backward() const {
    constexpr int64_t least_tile = 32;
    const std::array again{by_head(1), by_head(1), scores()};
    std::array<Tensor, 2> passed{states(DType::float32)};  // and their gradient
    passed[0] = states(DType::float32);
    passed[1] = states(DType::float32);
    if (dtype_ != DType::float32) passed = {states(dtype_), states(dtype_)};
    const Layout by_group({rows_, tokens_, shapes_.groups, shapes_.state}, DType::float32);
    const std::array gradients{runtime_.empty(by_group, "B"), runtime_.empty(by_group, "C"), scores(),
                               by_head(ceil_div(shapes_.chunk, least_tile))};
  }

 private:
  Tensor by_head(int64_t tiles) const {
    return runtime_.empty({{rows_, shapes_.heads, chunks_, tiles, shapes_.chunk}, DType::float32}, "steps");
  }
  Tensor states(DType dtype) const {
    return runtime_.empty({{rows_, chunks_, shapes_.heads, shapes_.width, shapes_.state}, dtype}, "chunk states");
  }
  Tensor scores() const {
    return runtime_.empty({{rows_, chunks_, shapes_.groups, shapes_.chunk, shapes_.chunk}, DType::float32}, "scores");
  }

  Runtime& runtime_;
  const MambaShapes& shapes_;
  int64_t rows_;
  int64_t tokens_;
  int64_t chunks_;
  DType dtype_;
};

// It runs the convolution and the norm again, and makes the last projection's gradient even if that is frozen.
void mamba_layer_backward(Backward& step, const MambaShapes& shapes) {
  const ScanKernels kernels(step.grad, shapes);
  const Tensor normed = kernels.by_token(shapes.inner(), "normed");
  const Tensor convolved = kernels.by_token(shapes.channels(), "convolved");
  const Tensor projected = kernels.by_token(shapes.inner() + shapes.channels() + shapes.heads, "in_proj");
  const std::array gradients{kernels.by_token(shapes.channels(), "convolved"),
                             kernels.by_token(shapes.inner(), "normed"), kernels.by_token(shapes.inner(), "scan")};
  step.runtime.use_blas();
  kernels.backward();
  step.runtime.work.flops += 4 * static_cast<double>(step.grad.elements()) * static_cast<double>(shapes.inner());
  const Layout weight({step.grad.size(2), shapes.inner()}, step.grad.dtype());
  if (!step.needs(1)) step.temporary(weight);
  step.make(1, weight);
  step.pass(0, projected);
}

}  // namespace

Scanned fused_mamba_scan(const MambaInputs& in, const MambaShapes& shapes) {
  const Tensor x = also_reading(also_reading(in.x, in.dt, in.dt_bias), in.a, in.d);
  Op op("mamba_chunk_scan_combined", x, in.b, in.c);
  const auto [scanned, held] = ScanKernels(x, shapes).forward();
  for (const Tensor& tensor : {scanned.output, x, held[0], in.b, in.c}) op.save(tensor);
  const auto backward = [&shapes](Backward& step) {
    for (int i = 0; i < 3; ++i) step.make(i);
    ScanKernels(step.grad, shapes).backward();
  };
  return {op.finish(reshape(scanned.output, x.shape()), backward), scanned.state};
}

Tensor fused_mamba_layer(const Tensor& projected, const Tensor& output_weight, const MambaShapes& shapes) {
  Op op("mamba_split_conv1d_scan_combined", projected, output_weight);
  const auto grad_mode = no_grad(op.runtime);
  const ScanKernels kernels(projected, shapes);
  const Tensor convolved = kernels.by_token(shapes.channels(), "convolved");
  const auto [scanned, held] = kernels.forward();
  const Tensor normed = kernels.by_token(shapes.inner(), "normed");
  const Tensor scales = op.empty({projected.shape().with(2, shapes.groups), DType::float32});
  const Tensor weight = autocast_to_half(detach(output_weight));
  Tensor y = linear(normed, weight, {});
  for (const Tensor& tensor : {projected, scanned.output, scales, weight}) op.save(tensor);
  return op.finish(std::move(y), [&shapes](Backward& step) { mamba_layer_backward(step, shapes); });
}

}  // namespace willfit
