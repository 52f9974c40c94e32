// The ways in which quantising tools describe their checkpoints.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "models/config.h"
#include "models/packing.h"

namespace willfit {
namespace {

using PackingRules = std::vector<Packing::Rule>;
using FormatKind = WeightFormat::Kind;

constexpr WeightFormat mxfp4_format{.kind = FormatKind::mxfp4, .group = 32, .scales = DType::uint8};
constexpr WeightFormat nvfp4_format{.kind = FormatKind::nvfp4, .group = 16, .scales = DType::uint8};

constexpr WeightFormat float8_format(int64_t rows, int64_t group, DType scales = DType::float32) {
  return {.kind = FormatKind::float8, .bits = 8, .group = group, .rows = rows, .scales = scales, .activation_bits = 8};
}

constexpr WeightFormat with_static_activations(WeightFormat format) {
  format.activation_bits = format.bits;
  format.static_activations = true;
  return format;
}

void leave_alone(const ModelConfig& config, std::string_view keys, PackingRules& rules) {
  for (const std::string& key : split(keys, " ")) {
    if (auto names = config.names(key); !names.empty()) rules.push_back({std::move(names), false});
  }
}

// -1 stands for a whole row.
int64_t read_group(const ModelConfig& config, std::string_view key, int64_t otherwise) {
  return std::max<int64_t>(config.size(key, otherwise, ModelConfig::largest_width, -1), 0);
}

WeightFormat read_block_format(const ModelConfig& config, std::string_view key, DType scales) {
  const Value::List block = config.list(key);
  const auto is_size = [](const Value& side) {
    return side.get<int64_t>() && *side.get<int64_t>() > 0 && *side.get<int64_t>() <= ModelConfig::largest_width;
  };
  if (block.size() != 2 || !std::ranges::all_of(block, is_size)) {
    throw BadInput(text("{} must be two sizes, such as [128, 128]", key), config.where(key));
  }
  return float8_format(*block[0].get<int64_t>(), *block[1].get<int64_t>(), scales);
}

// GPTQModel's `dynamic` and AutoRound's `extra_config` give some modules settings of their own.
Packing::Rule integer_rule(std::string modules, const ModelConfig& own, WeightFormat format) {
  format.bits = static_cast<int>(own.size("bits", format.bits, 32));
  format.group = read_group(own, "group_size", format.group);
  return {{std::move(modules)}, format.bits < 16, format};
}

PackingRules read_gptq(const ModelConfig& config) {
  const bool is_awq = lower(config.word("quant_method", "")) == "awq" ||
                      config.word("packing_format", "").find("awq") != std::string::npos;
  const WeightFormat format{.bits = static_cast<int>(config.size("bits", config.size("w_bit", 4, 8, 2), 8, 2)),
                            .group = read_group(config, "group_size", read_group(config, "q_group_size", 128)),
                            .zero_points = true,
                            .group_indexes = !is_awq};
  PackingRules rules;
  leave_alone(config, "modules_to_not_convert", rules);
  const ModelConfig dynamic = config.section("dynamic");
  for (const auto& [key, value, line] : dynamic.entries()) {
    const std::string pattern = "re:" + key.substr(key.starts_with("-:") || key.starts_with("+:") ? 2 : 0);
    rules.push_back(key.starts_with("-:") ? Packing::Rule{{pattern}, false}
                                          : integer_rule(pattern, dynamic.section(key), format));
  }
  const ModelConfig extra = config.section("extra_config");
  for (const auto& [key, value, line] : extra.entries()) {
    rules.push_back(integer_rule(key.find(".*") == std::string::npos ? key : "re:" + key, extra.section(key), format));
  }
  if (config.flag("lm_head", false)) rules.push_back({{"lm_head"}, true, format});
  rules.push_back({config.names("modules_in_block_to_quantize"), true, format});
  return rules;
}

PackingRules read_float8(const ModelConfig& config) {
  const DType scales = config.word("scale_fmt", "") == "ue8m0" ? DType::uint8 : DType::float32;
  WeightFormat format =
      config.has("weight_block_size") ? read_block_format(config, "weight_block_size", scales) : float8_format(0, 0);
  if (config.word("quant_method", "") == "fbgemm_fp8") format.rows = 1;
  format.static_activations = config.word("activation_scheme", "dynamic") == "static";
  PackingRules rules;
  leave_alone(config, "modules_to_not_convert ignored_layers", rules);
  rules.push_back({{}, true, format});
  return rules;
}

PackingRules read_mxfp4(const ModelConfig& config) {
  PackingRules rules;
  leave_alone(config, "modules_to_not_convert", rules);
  rules.push_back({{"experts"}, true, mxfp4_format});
  return rules;
}

// Unlike the others, it takes routers and towers too.
PackingRules read_bitsandbytes(const ModelConfig& config) {
  const WeightFormat format{
      .kind = FormatKind::bitsandbytes,
      .bits = config.flag("load_in_8bit", false) ? 8 : 4,
      .double_quantization = config.flag("bnb_4bit_use_double_quant", false),
      .compute_dtype = floating_dtype(config.word("bnb_4bit_compute_dtype", "")).value_or(DType::float32),
      .storage = floating_dtype(config.word("bnb_4bit_quant_storage", "")).value_or(DType::uint8)};
  PackingRules rules{{{"lm_head", "score", "embed_out"}, false}};
  leave_alone(config, "llm_int8_skip_modules", rules);
  rules.push_back({{"*"}, true, format});
  return rules;
}

WeightFormat read_scheme(const ModelConfig& scheme) {
  const ModelConfig weights = scheme.section("weights");
  const std::string strategy = weights.word("strategy", weights.has("group_size") ? "group" : "tensor");
  WeightFormat format{.group = read_group(weights, "group_size", 0), .rows = strategy == "tensor" ? 0 : 1};
  if (strategy == "block") format = read_block_format(weights, "block_structure", DType::float16);
  format.bits = static_cast<int>(weights.size("num_bits", 8, 8));
  format.kind = FormatKind::integer;
  if (weights.word("type", "int") == "float") {
    const bool has_two_scales = strategy == "tensor_group" || format.group == nvfp4_format.group;
    format.kind = format.bits == 8 ? FormatKind::float8 : has_two_scales ? FormatKind::nvfp4 : FormatKind::mxfp4;
    if (format.bits < 8 || format.group == mxfp4_format.group) format.scales = DType::uint8;
  }
  format.zero_points = !weights.flag("symmetric", true);
  const auto is = [](const ModelConfig& keys, std::string_view key, std::string_view words) {
    return keys.has(key) && has_word(words, lower(keys.document().find(key)->quoted()));
  };
  format.group_indexes = is(weights, "actorder", "'group' 'dynamic' true");
  const ModelConfig inputs = scheme.section("input_activations");
  format.activation_bits = static_cast<int>(inputs.size("num_bits", 16, 32));
  format.static_activations = format.activation_bits < 16 && !is(inputs, "dynamic", "true");
  return format;
}

// A target is a path, a pattern or a class. Paths and patterns come before classes, whichever group has them.
PackingRules read_compressed_tensors(const ModelConfig& config) {
  PackingRules rules;
  PackingRules by_class;
  leave_alone(config, "ignore", rules);
  const ModelConfig groups = config.section("config_groups");
  for (const auto& [name, value, line] : groups.entries()) {
    const ModelConfig scheme = groups.section(name);
    if (!scheme.has("weights")) continue;
    const WeightFormat format = read_scheme(scheme);
    std::vector<std::string> targets = scheme.names("targets");
    if (std::erase(targets, "Linear") > 0) {
      by_class.push_back({{}, true, format});
      by_class.push_back({{"*.gate", "*router"}, false});
      by_class.push_back({{"*"}, true, format});
    }
    if (!targets.empty()) rules.push_back({std::move(targets), true, format});
  }
  rules.insert(rules.end(), by_class.begin(), by_class.end());
  return rules;
}

Packing::Rule modelopt_rule(const ModelConfig& config, std::vector<std::string> modules) {
  static constexpr auto algorithms = std::to_array<std::pair<std::string_view, WeightFormat>>({
      {"fp8", with_static_activations(float8_format(0, 0))},
      {"fp8_per_channel_per_token", float8_format(1, 0)},
      {"fp8_pb_wo fp8_block_scales", float8_format(128, 128)},
      {"mxfp8", float8_format(1, 32, DType::uint8)},
      {"nvfp4 nvfp4_awq", with_static_activations(nvfp4_format)},
      {"w4a16_nvfp4", nvfp4_format},
      {"mxfp4 w4a16_mxfp4 w4a8_mxfp4_fp8 w4a8_mxfp4_mxfp8", mxfp4_format},
      {"w4a16_awq w4a8_awq", {.group = 128, .scales = DType::float32}},
  });
  const std::string name = config.word("quant_algo", "none");
  if (has_word("none unquantized bf16", lower(name))) return {std::move(modules), false};
  for (const auto& [names, format] : algorithms) {
    if (has_word(names, lower(name))) return {std::move(modules), true, format};
  }
  throw NotModelled(text("ModelOpt's {} is not modelled yet", name), config.where("quant_algo"));
}

PackingRules read_modelopt(const ModelConfig& config) {
  PackingRules rules;
  leave_alone(config, "exclude_modules ignore", rules);
  if (lower(config.word("quant_algo", "")) != "mixed_precision") {
    rules.push_back(modelopt_rule(config, {}));
    return rules;
  }
  // Thousands of layers share a few algorithms.
  const ModelConfig layers = config.section("quantized_layers");
  std::vector<std::string> algorithms;
  const size_t first = rules.size();
  for (const Value::Entry& entry : layers.entries()) {
    const ModelConfig layer(entry.value, config.where("quantized_layers"));
    const std::string algorithm = layer.word("quant_algo", "");
    const size_t index = std::ranges::find(algorithms, algorithm) - algorithms.begin();
    if (index == algorithms.size()) {
      algorithms.push_back(algorithm);
      rules.push_back(modelopt_rule(layer, {}));
    }
    rules[first + index].modules.push_back(entry.key);
  }
  return rules;
}

constexpr auto packing_readers = std::to_array<std::pair<std::string_view, PackingRules (*)(const ModelConfig&)>>({
    {"gptq awq auto-round", read_gptq},
    {"fp8 fbgemm_fp8", read_float8},
    {"mxfp4", read_mxfp4},
    {"bitsandbytes", read_bitsandbytes},
    {"compressed-tensors", read_compressed_tensors},
    {"modelopt", read_modelopt},
});

std::string method_of(const ModelConfig& config) {
  const std::string method = lower(config.word("quant_method", ""));
  if (method.starts_with("modelopt") || (method.empty() && config.has("quant_algo"))) return "modelopt";
  if (config.flag("load_in_4bit", false) || config.flag("load_in_8bit", false)) return "bitsandbytes";
  if (method.empty()) throw BadInput("quantization_config has no quant_method", config.where("quant_method"));
  return method == "compressed_tensors" ? "compressed-tensors" : method;
}

std::shared_ptr<const Packing> packing_from(const ModelConfig& section, const std::string& where, bool fp4_experts) {
  const ModelConfig config = section.has("quantization") ? section.section("quantization") : section;
  const std::string method = method_of(config);
  const auto* reader =
      std::ranges::find_if(packing_readers, [&](const auto& row) { return has_word(row.first, method); });
  if (reader == packing_readers.end()) {
    throw NotModelled(text("checkpoints quantised by {} are not modelled yet. These are: GPTQ, AWQ, AutoRound, FP8, "
                           "MXFP4, ModelOpt, compressed-tensors and bitsandbytes",
                           method),
                      where);
  }
  PackingRules rules = reader->second(config);
  if (std::ranges::none_of(rules, &Packing::Rule::packs) || config.word("format", "") == "dense") return nullptr;
  if (method == "fp8" && (fp4_experts || config.word("expert_dtype", "") == "fp4")) {
    rules.insert(rules.end() - 1, {{"experts"}, true, mxfp4_format});
  }
  const bool float8_cache = config.has("kv_cache_scheme") || lower(config.word("kv_cache_quant_algo", "")) == "fp8";
  return std::make_shared<const Packing>(method, where, std::move(rules), float8_cache);
}

}  // namespace

std::shared_ptr<const Packing> read_packing(const ModelConfig& config) {
  const bool fp4_experts = config.word("expert_dtype", "") == "fp4";
  for (const ModelConfig& holder : {config, config.section("text_config")}) {
    for (const char* key : {"quantization_config", "compression_config"}) {
      if (holder.has(key)) return packing_from(holder.section(key), holder.where(key), fp4_experts);
    }
  }
  if (!config.has("hf_quant_config")) return nullptr;
  const std::string file = "hf_quant_config.json";
  return packing_from(ModelConfig(*config.document().find("hf_quant_config"), file), file, fp4_experts);
}

}  // namespace willfit
