#pragma once

#include "models/blueprint.h"

namespace willfit {

class Norm : public Module {
 public:
  enum class Kind : uint8_t {
    rms,
    rms_in_float,           // Gemma's applies its weight before it leaves fp32
    rms_weighted_in_float,  // so does OLMo's, with the weight as it is
    rms_unweighted,
    layer,
  };

  Norm(const Blueprint& plan, Kind kind, int64_t width);

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override;

 private:
  Kind kind_;
  bool fused_;
  const Tensor& weight_;
  const Tensor& bias_;
};

// Along the last axis, in fp32.
Tensor divided_by_rms(const Tensor& input);

// Over the hidden size.
inline Slot make_norm(const Blueprint& plan, Norm::Kind kind) {
  return std::make_unique<Norm>(plan, kind, plan.model.hidden);
}

}  // namespace willfit
