// A name such as Q4_K_M is a mix of types. The choices are those of llama_tensor_get_type in llama-quant.cpp.
#include "engines/quant_mix.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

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
    {"ffn_gate ffn_up", "iq3_xs", When::middle, "iq3_xxs"},
});

bool holds(When when, const Architecture& model, int64_t layer) {
  const int64_t eighth = model.layers / 8;
  const bool grouped = model.heads / model.key_heads >= 4;
  const bool middle = layer >= eighth && layer < 7 * model.layers / 8;
  const bool more_bits = !middle || (layer - eighth) % 3 == 2;
  switch (when) {
    case When::always: return true;
    case When::grouped: return grouped;
    case When::grouped_or_experts: return grouped || model.experts.count >= 4;
    case When::first_two: return layer < 2;
    case When::first_four: return layer < 4;
    case When::first_sixteenth: return layer < model.layers / 16;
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

class Converter {
 public:
  Converter(const Architecture& model, const Mix& mix) : model_(model), mix_(mix) {}

  std::vector<GgufTensor> tensors() {
    const Shape table{model_.hidden, model_.vocabulary};
    tensors_.push_back({"token_embd.weight", &choose(model_.tied_head ? "output" : "token_embd", table[0]), table});
    plain("output_norm.weight", {model_.hidden});
    if (!model_.tied_head) matrix("output", table);
    for (layer_ = 0; layer_ < model_.layers; ++layer_) {
      prefix_ = text("blk.{}.", layer_);
      attention();
      feed_forward();
    }
    return tensors_;
  }

 private:
  const GgmlType& choose(std::string_view role, int64_t row) const {
    const GgmlType* type = &ggml_type(mix_.usual);
    if (!type->is_quantized()) return *type;
    if (role == "output" && row % type->block != 0) return ggml_type("q8_0");
    const auto* choice = std::ranges::find_if(choices, [&](const Choice& rule) {
      return has_word(rule.roles, role) && (rule.mixes.empty() || has_word(rule.mixes, mix_.name)) &&
             holds(rule.when, model_, layer_);
    });
    if (choice != choices.end()) type = &ggml_type(choice->type);
    const bool is_70b = model_.layers == 80 && model_.heads != model_.key_heads;
    if (role == "attn_v" && is_70b && has_word("q3_k q4_k", type->name) && !has_word(smallest, mix_.name)) {
      type = &ggml_type("q5_k");
    }
    return row % type->block == 0 ? *type : fallback(*type, row);
  }

  void plain(std::string_view name, const Shape& shape) {
    tensors_.push_back({text("{}{}", prefix_, name), &ggml_type("f32"), shape});
  }

  void matrix(std::string_view role, const Shape& shape, bool has_bias = false) {
    const std::string name = text("{}{}{}.weight", prefix_, role, shape.rank() == 3 ? "_exps" : "");
    tensors_.push_back({name, &choose(role, shape[0]), shape});
    if (has_bias) plain(text("{}.bias", role), {shape[1]});
  }

  void attention() {
    const int64_t queries = model_.heads * model_.head_width;
    const int64_t keys = model_.key_heads * model_.head_width;
    plain("attn_norm.weight", {model_.hidden});
    if (model_.type == "phi3") {
      matrix("attn_qkv", {model_.hidden, queries + 2 * keys});
    } else {
      matrix("attn_q", {model_.hidden, queries}, model_.qkv_bias);
      matrix("attn_k", {model_.hidden, keys}, model_.qkv_bias);
      matrix("attn_v", {model_.hidden, keys}, model_.qkv_bias);
    }
    matrix("attn_output", {queries, model_.hidden}, model_.output_bias);
    if (model_.type.starts_with("qwen3") || model_.type.starts_with("gemma3")) {
      plain("attn_q_norm.weight", {model_.head_width});
      plain("attn_k_norm.weight", {model_.head_width});
    }
    if (model_.type.starts_with("gemma")) {
      plain("post_attention_norm.weight", {model_.hidden});
      plain("post_ffw_norm.weight", {model_.hidden});
    }
  }

  void feed_forward() {
    plain("ffn_norm.weight", {model_.hidden});
    const Architecture::Experts& experts = model_.experts;
    if (experts.count > 0 && (experts.in_layer.empty() || experts.in_layer[layer_])) {
      plain("ffn_gate_inp.weight", {model_.hidden, experts.count});
      matrix("ffn_gate", {model_.hidden, experts.intermediate, experts.count});
      matrix("ffn_up", {model_.hidden, experts.intermediate, experts.count});
      matrix("ffn_down", {experts.intermediate, model_.hidden, experts.count});
      return;
    }
    const bool is_fused = model_.type == "phi3";
    if (!is_fused) matrix("ffn_gate", {model_.hidden, model_.intermediate}, model_.mlp_bias);
    matrix("ffn_up", {model_.hidden, model_.intermediate * (is_fused ? 2 : 1)}, model_.mlp_bias);
    matrix("ffn_down", {model_.intermediate, model_.hidden}, model_.mlp_bias);
  }

  const Architecture& model_;
  const Mix& mix_;
  std::vector<GgufTensor> tensors_;
  std::string prefix_;
  int64_t layer_ = 0;
};

std::string ggml_architecture(const std::string& type) {
  if (has_word("llama mistral mixtral", type)) return "llama";
  if (has_word("gemma3 gemma3_text", type)) return "gemma3";
  if (has_word("qwen2_vl qwen2_5_vl", type)) return "qwen2";
  if (type == "qwen3_moe") return "qwen3moe";
  if (has_word("gemma2 phi3 qwen2 qwen3", type)) return type;
  throw NotModelled(text("a GGUF of the architecture '{}' cannot be sized from its name. Give the file itself", type));
}

}  // namespace

std::vector<std::string> quant_mix_names() {
  std::vector<std::string> names;
  names.reserve(mixes.size());
  for (const Mix& mix : mixes) names.emplace_back(mix.name);
  return names;
}

GgufHeader quantized_header(const Architecture& model, std::string_view mix) {
  const std::string name = ggml_architecture(model.type);
  return {.metadata = {{"general.architecture", name},
                       {name + ".block_count", model.layers},
                       {name + ".context_length", model.positions},
                       {name + ".attention.head_count", model.heads},
                       {name + ".attention.head_count_kv", model.key_heads},
                       {name + ".attention.key_length", model.head_width},
                       {name + ".attention.sliding_window", model.window},
                       {name + ".expert_used_count", model.experts.chosen}},
          .tensors = Converter(model, *std::ranges::find(mixes, mix, &Mix::name)).tensors()};
}

}  // namespace willfit
