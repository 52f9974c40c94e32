#pragma once

#include "models/blueprint.h"

namespace willfit {

class Linear : public Module {
 public:
  enum class Form : uint8_t {
    standard,
    conv1d,       // GPT-2's, whose weight is [in, out]
    convolution,  // over patches that do not overlap. Neither bitsandbytes nor "all-linear" takes it
    bare,         // a parameter of another module, which bitsandbytes does not see
  };

  Linear(Runtime& runtime, int64_t in, int64_t out, DType dtype, bool has_bias, Form weight_form = Form::standard);

  // Shares an embedding's weight.
  void tie_to(const Tensor& other);

  const int64_t in_features;
  const int64_t out_features;
  const Form form;
  const Tensor& weight;
  const Tensor& bias;  // undefined if there is none

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override;
};

inline Slot make_linear(const Blueprint& plan, int64_t in, int64_t out, bool has_bias = false,
                        Linear::Form form = Linear::Form::standard) {
  return std::make_unique<Linear>(plan.runtime, in, out, plan.dtype, has_bias, form);
}

class Embedding : public Module {
 public:
  Embedding(const Blueprint& plan, int64_t entries, bool scaled = false, int64_t width = 0);  // 0: the hidden size

  const Tensor& weight;

 protected:
  Tensor forward(const Tensor& ids, Pass& pass) override;

 private:
  bool scaled_;
};

}  // namespace willfit
