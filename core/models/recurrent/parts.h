// What the delta rule's layer and Mamba's share.
#pragma once

#include "models/blueprint.h"

namespace willfit {

// What a scan gives: [rows, tokens, heads, width], and the state after the last token if it was asked for.
struct Scanned {
  Tensor output;
  Tensor state;
};

// A depthwise convolution over earlier tokens of [rows, tokens, channels], and then SiLU.
class CausalConvolution : public Module {
 public:
  CausalConvolution(const Blueprint& plan, int64_t channels, int64_t kernel, bool has_bias);

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override;

 private:
  bool fused_;
  const Tensor& weight_;
  const Tensor& bias_;
};

// An RMS norm with a second input, whose SiLU multiplies the result or, in Mamba, the first input.
class GatedNorm : public Module {
 public:
  enum class Kind : uint8_t { gates_result, gates_result_fused, gates_input };

  GatedNorm(const Blueprint& plan, Kind kind, int64_t width, int64_t groups = 1);

  Tensor gate;  // the next call takes it

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override;

 private:
  Kind kind_;
  int64_t groups_;
  const Tensor& weight_;
};

// From [rows, tokens, heads * width] to [rows, tokens, heads, width].
Tensor in_heads(const Tensor& x, int64_t heads);

// The rate of decay from its parameter, `A_log`.
Tensor negative_exp(const Tensor& x);

// Zeroes the tokens that are padding, so that they stay out of the state.
Tensor without_padding(const Tensor& x, const Pass& pass);

// The first pass of a generation leaves a copy of each state in the cache. Later ones write into it.
void cache_state(const Pass& pass, const Layout& layout);

}  // namespace willfit
