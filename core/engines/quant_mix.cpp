// A name such as Q4_K_M is a mix of types. The choices are those of llama_tensor_get_type in llama-quant.cpp.
#include "engines/quant_mix.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "engines/gguf_conversion.h"

namespace willfit {
namespace {

struct Mix {
  std::string_view name;
  std::string_view usual;
};

constexpr auto mixes = std::to_array<Mix>({
    {"f32", "f32"},      {"f16", "f16"},         {"bf16", "bf16"},       {"q8_0", "q8_0"},     {"q6_k", "q6_k"},
    {"q5_k_m", "q5_k"},  {"q5_k_s", "q5_k"},     {"q5_1", "q5_1"},       {"q5_0", "q5_0"},     {"q4_k_m", "q4_k"},
    {"q4_k_s", "q4_k"},  {"q4_1", "q4_1"},       {"q4_0", "q4_0"},       {"iq4_nl", "iq4_nl"}, {"iq4_xs", "iq4_xs"},
    {"q3_k_l", "q3_k"},  {"q3_k_m", "q3_k"},     {"q3_k_s", "q3_k"},     {"iq3_m", "iq3_s"},   {"iq3_s", "iq3_s"},
    {"iq3_xs", "iq3_s"}, {"iq3_xxs", "iq3_xxs"}, {"q2_k", "q2_k"},       {"q2_k_s", "q2_k"},   {"iq2_m", "iq2_s"},
    {"iq2_s", "iq2_xs"}, {"iq2_xs", "iq2_xs"},   {"iq2_xxs", "iq2_xxs"}, {"iq1_m", "iq1_m"},   {"iq1_s", "iq1_s"},
    {"mxfp4", "mxfp4"},
});

enum class When : uint8_t {
  always,
  grouped,  // four heads or more share a key head
  grouped_or_experts,
  first_two,
  first_four,
  first_sixteenth,
  first_eighth,
  middle,
  more_bits,
  eight_experts,
  eight_experts_more_bits,
};

struct Choice {
  std::string_view roles;
  std::string_view mixes;
  When when;
  std::string_view type;
};

constexpr std::string_view smallest = "iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq2_m";

// The first row that applies wins. An empty list of mixes stands for all. The IQ mixes are taken to have an importance
// matrix, which most of them need, and the others to have none.
constexpr auto choices = std::to_array<Choice>({
    {"output", "iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq2_m iq3_xxs", When::always, "q5_k"},
    {"output", "q8_0", When::always, "q8_0"},
    {"output", "", When::always, "q6_k"},
    {"token_embd", "iq1_s iq1_m iq2_xxs iq2_xs", When::always, "q2_k"},
    {"token_embd", "iq2_s iq2_m iq3_xxs", When::always, "iq3_s"},
    {"attn_v attn_qkv", smallest, When::grouped_or_experts, "q4_k"},
    {"attn_v attn_qkv", "iq2_s iq2_m", When::always, "iq3_s"},
    {"attn_v attn_qkv", smallest, When::always, "q2_k"},
    {"attn_k", smallest, When::eight_experts, "q4_k"},
    {"ffn_down", "iq2_s iq2_m", When::first_eighth, "iq3_s"},
    {"ffn_down", smallest, When::first_eighth, "q2_k"},
    {"attn_output", smallest, When::eight_experts, "q5_k"},
    {"attn_output", "iq1_s iq1_m", When::always, "iq2_xxs"},
    {"attn_output", "iq2_s iq2_m", When::always, "iq3_s"},
    {"attn_v attn_k", "", When::eight_experts, "q8_0"},
    {"attn_v attn_qkv", "q2_k q2_k_s iq3_xxs iq3_xs iq3_s", When::grouped, "q4_k"},
    {"attn_v attn_qkv", "q2_k", When::always, "q3_k"},
    {"attn_v attn_qkv", "q3_k_m", When::first_two, "q5_k"},
    {"attn_v attn_qkv", "q3_k_m iq3_m", When::always, "q4_k"},
    {"attn_v attn_qkv", "q3_k_l", When::always, "q5_k"},
    {"attn_v attn_qkv", "iq4_nl iq4_xs", When::grouped, "q5_k"},
    {"attn_v attn_qkv ffn_down", "q4_k_m q5_k_m", When::more_bits, "q6_k"},
    {"attn_v attn_qkv", "q4_k_s", When::first_four, "q5_k"},
    {"attn_q attn_k", "iq3_xs", When::always, "iq3_xxs"},
    {"attn_q attn_k", "iq3_xxs", When::always, "iq2_s"},
    {"ffn_down", "q2_k", When::always, "q3_k"},
    {"ffn_down", "q2_k_s iq3_m", When::first_eighth, "q4_k"},
    {"ffn_down", "iq3_m", When::eight_experts_more_bits, "q4_k"},
    {"ffn_down", "q3_k_m", When::first_sixteenth, "q5_k"},
    {"ffn_down", "q3_k_m", When::always, "q4_k"},
    {"ffn_down", "q3_k_l", When::always, "q5_k"},
    {"ffn_down", "q4_k_s", When::first_eighth, "q5_k"},
    {"attn_output", "q2_k q3_k_s q3_k_m q4_k_s q4_k_m iq3_xxs iq3_xs iq3_s iq3_m iq4_nl iq4_xs", When::eight_experts,
     "q5_k"},
    {"attn_output", "q3_k_l", When::eight_experts, "q3_k"},
    {"attn_output", "q2_k", When::always, "q3_k"},
    {"attn_output", "iq3_xxs", When::always, "iq3_s"},
    {"attn_output", "q3_k_m iq3_m", When::always, "q4_k"},
    {"attn_output", "q3_k_l", When::always, "q5_k"},
    {"ffn_gate ffn_up ffn_gate_up", "iq3_xs", When::middle, "iq3_xxs"},
});

// A tensor's layer among all, or for one that makes values, its turn among those.
struct MixTurn {
  int64_t index = 0;
  int64_t count = 0;
};

bool holds(When when, const Architecture& model, const MixTurn& place) {
  const int64_t layer = place.index;
  const int64_t eighth = place.count / 8;
  const bool grouped = model.heads / model.key_heads >= 4;
  const bool middle = layer >= eighth && layer < 7 * place.count / 8;
  const bool more_bits = !middle || (layer - eighth) % 3 == 2;
  switch (when) {
    case When::always: return true;
    case When::grouped: return grouped;
    case When::grouped_or_experts: return grouped || model.experts.count >= 4;
    case When::first_two: return layer < 2;
    case When::first_four: return layer < 4;
    case When::first_sixteenth: return layer < place.count / 16;
    case When::first_eighth: return layer < eighth;
    case When::middle: return middle;
    case When::more_bits: return more_bits;
    case When::eight_experts: return model.experts.count == 8;
    case When::eight_experts_more_bits: return model.experts.count == 8 && more_bits;
  }
  return false;
}

// For rows that are no whole number of the type's blocks.
const GgmlType& fallback(const GgmlType& type, int64_t row) {
  if (row % 32 != 0) return ggml_type("f16");
  if (type.name.starts_with("iq")) return ggml_type("iq4_nl");
  if (type.name == "q4_k") return ggml_type("q5_0");
  if (type.name == "q5_k") return ggml_type("q5_1");
  return ggml_type(type.name == "q6_k" ? "q8_0" : "q4_0");
}

// "blk.3.ffn_down_exps.weight" has the role ffn_down.
std::string role_in_mix(const GgufTensor& tensor) {
  std::string role = split(tensor.name, ".").end()[-2];
  if (role == "per_layer_token_embd") return "token_embd";
  for (const std::string_view kind : {"_exps", "_shexp"}) {
    if (role.ends_with(kind)) role.resize(role.size() - kind.size());
  }
  return role;
}

bool holds_values(const GgufTensor& tensor) { return has_word("attn_v attn_qkv", role_in_mix(tensor)); }

const GgmlType& choose_type(const GgufTensor& tensor, const MixTurn& place, const Architecture& model, const Mix& mix) {
  std::string role = role_in_mix(tensor);
  if (role == "token_embd" && model.tied_head) role = "output";
  const int64_t row = tensor.size(0);
  const GgmlType* type = &ggml_type(mix.usual);
  if (!type->is_quantized()) return *type;
  if (mix.name == "mxfp4") return ggml_type(row % 32 != 0 ? "f16" : tensor.size(2) > 1 ? "mxfp4" : "q8_0");
  if (role == "output" && row % type->block != 0) return ggml_type("q8_0");
  const auto* choice = std::ranges::find_if(choices, [&](const Choice& rule) {
    return has_word(rule.roles, role) && (rule.mixes.empty() || has_word(rule.mixes, mix.name)) &&
           holds(rule.when, model, place);
  });
  if (choice != choices.end()) type = &ggml_type(choice->type);
  const bool is_70b = model.layers == 80 && model.heads != model.key_heads;
  if (role == "attn_v" && is_70b && has_word("q3_k q4_k", type->name) && !has_word(smallest, mix.name)) {
    type = &ggml_type("q5_k");
  }
  return row % type->block == 0 ? *type : fallback(*type, row);
}

}  // namespace

std::vector<std::string> quant_mix_names() {
  std::vector<std::string> names;
  names.reserve(mixes.size());
  for (const Mix& mix : mixes) names.emplace_back(mix.name);
  return names;
}

GgufHeader quantized_header(const Architecture& model, std::string_view mix) {
  GgufHeader header = converted_header(model);
  const Mix& chosen = *std::ranges::find(mixes, mix, &Mix::name);
  MixTurn among_values{.count = std::ranges::count_if(header.tensors, holds_values)};
  for (GgufTensor& tensor : header.tensors) {
    if (tensor.type->name != "f16" || tensor.name.starts_with("per_layer_model_proj")) continue;
    const MixTurn among_layers{static_cast<int64_t>(parse_number(split(tensor.name, ".")[1]).value_or(0)),
                               model.layers};
    tensor.type = &choose_type(tensor, holds_values(tensor) ? among_values : among_layers, model, chosen);
    if (holds_values(tensor)) ++among_values.index;
  }
  return header;
}

}  // namespace willfit
