#pragma once

#include <string>
#include <vector>

#include "models/causal_lm.h"

namespace willfit {

// bitsandbytes. NF4 and FP4 differ in their codes, not in their sizes.
struct Quantization {
  // torchao's NF4 takes its place in torchtune, and has none of the options below.
  enum class Torchao : uint8_t { off, eager, compiled };

  Torchao torchao = Torchao::off;
  int bits = 4;
  bool double_quantization = false;
  DType compute_dtype = DType::float32;
  DType storage = DType::uint8;  // what the packed bytes pass for
  bool covers_fused_experts = false;
  bool input_sets_compute_dtype = true;       // a first input in bf16 or fp32 overrides it
  bool unpacks_to_input_dtype = false;        // in forward; otherwise to the dtype of loading, and then a cast
  bool comes_packed = false;                  // in its checkpoint
  std::vector<std::string> skipped;           // modules that stay as they are, by a piece of their path
  std::shared_ptr<const Packing> checkpoint;  // where it says which those are
  bool splits_experts = false;                // Unsloth's uploads of gpt-oss have a linear for each
};

// Which of PEFT's layers wraps a linear. Over `like_input`, whose first parameter has the model's dtype, nothing is
// cast.
enum class LoraBase : uint8_t { plain, like_input, packed, cast_by_autocast, four_bits };

// A frozen linear whose weight is packed.
class QuantizedLinear : public Module {
 public:
  int64_t in_features = 0;
  int64_t out_features = 0;
  LoraBase base = LoraBase::packed;
};

// Replaces every linear but the head. Call it before the model is placed on the card.
void quantize(CausalLm& model, const Quantization& options);

}  // namespace willfit
