#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/layout.h"

namespace willfit {

class ModelConfig;

// How a quantised checkpoint stores one weight.
struct WeightFormat {
  enum class Kind : uint8_t { bitsandbytes, integer, float8, mxfp4, nvfp4 };

  Kind kind = Kind::integer;
  int bits = 4;
  // One scale serves a block of so many inputs and outputs. 0 stands for all of them.
  int64_t group = 0;
  int64_t rows = 1;
  DType scales = DType::float16;  // uint8 stands for the 8-bit floats
  bool zero_points = false;       // one of `bits` for each scale
  bool group_indexes = false;     // GPTQ's `g_idx`
  int activation_bits = 16;
  bool static_activations = false;  // their scale is in the checkpoint
  // Of bitsandbytes alone.
  bool double_quantization = false;
  DType compute_dtype = DType::float32;
  DType storage = DType::uint8;
};

struct StoredTensor {
  std::string_view name;
  Layout layout;
};

// What stands in for a weight of [out, in] or [experts, out, in]: the packed values first, and then their scales.
std::vector<StoredTensor> stored_tensors(const WeightFormat& format, const Shape& weight);
int64_t stored_bytes(const WeightFormat& format, const Shape& weight);

// Which modules of a checkpoint come quantised, and how, in no tool's words.
class Packing {
 public:
  // The first rule that names a module decides.
  struct Rule {
    // Dotted pieces of a path, globs with `*`, or "re:" and a regular expression. None stands for every
    // linear of the language model's layers but its routers.
    std::vector<std::string> modules;
    bool packs = true;
    WeightFormat format;
  };

  Packing(std::string method_name, std::string place, std::vector<Rule> all_rules, bool float8_cache = false);

  // For the linear or the fused experts at a path of the module tree. Null where they are left alone.
  const WeightFormat* format_of(std::string_view path) const;
  // That of the first rule that packs.
  const WeightFormat& usual_format() const;
  // Such as "GPTQ, 4 bits".
  std::string description() const;

  // "gptq", "awq", "auto-round", "fp8", "fbgemm_fp8", "mxfp4", "modelopt", "compressed-tensors" or "bitsandbytes".
  const std::string method;
  const std::string where;
  const std::vector<Rule> rules;
  const bool has_float8_cache;  // the checkpoint asks engines for one

 private:
  struct Matcher;
  std::shared_ptr<Matcher> matcher_;
};

// From `quantization_config`, or from ModelOpt's file under the key `hf_quant_config`. Null for a plain checkpoint.
std::shared_ptr<const Packing> read_packing(const ModelConfig& config);

}  // namespace willfit
