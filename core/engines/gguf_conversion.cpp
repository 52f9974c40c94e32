// Follows convert_hf_to_gguf.py: the model's own parameters, under llama.cpp's names.
#include "engines/gguf_conversion.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

// llama.cpp's word for each of transformers' words.
struct Renaming {
  std::string_view theirs;
  std::string_view own;
};

constexpr auto ggml_architectures = std::to_array<Renaming>({
    {"deepseek_v2 deepseek_v3 glm4_moe_lite", "deepseek2"},
    {"gemma", "gemma"},
    {"gemma2", "gemma2"},
    {"gemma3 gemma3_text", "gemma3"},
    {"gemma4 gemma4_text", "gemma4"},
    {"glm4", "glm4"},
    {"glm4_moe", "glm4moe"},
    {"gpt_oss", "gpt-oss"},
    {"granite", "granite"},
    {"granitemoehybrid", "granitehybrid"},
    {"llama llava ministral3 mistral mistral3 mixtral", "llama"},
    {"llama4 llama4_text", "llama4"},
    {"nemotron_h", "nemotron_h"},
    {"olmo2 olmo3", "olmo2"},
    {"olmoe", "olmoe"},
    {"phi3", "phi3"},
    {"qwen2 qwen2_5_vl qwen2_vl", "qwen2"},
    {"qwen2_moe", "qwen2moe"},
    {"qwen3", "qwen3"},
    {"qwen3_5 qwen3_5_text", "qwen35"},
    {"qwen3_5_moe qwen3_5_moe_text", "qwen35moe"},
    {"qwen3_moe", "qwen3moe"},
    {"qwen3_next", "qwen3next"},
    {"qwen3_vl qwen3_vl_text", "qwen3vl"},
    {"qwen3_vl_moe qwen3_vl_moe_text", "qwen3vlmoe"},
    {"smollm3", "smollm3"},
});

// By the last step of a module's path. Norms that are not here keep their names, and count only as weights.
constexpr auto module_roles = std::to_array<Renaming>({
    {"embed_tokens embeddings", "token_embd"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"q_proj", "attn_q"},
    {"k_proj", "attn_k"},
    {"v_proj", "attn_v"},
    {"qkv_proj in_proj_qkv in_proj_qkvz", "attn_qkv"},
    {"o_proj", "attn_output"},
    {"q_norm", "attn_q_norm"},
    {"k_norm", "attn_k_norm"},
    {"q_a_proj", "attn_q_a"},
    {"q_a_layernorm", "attn_q_a_norm"},
    {"q_b_proj", "attn_q_b"},
    {"kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"kv_a_layernorm", "attn_kv_a_norm"},
    {"kv_b_proj", "attn_kv_b"},
    {"in_proj", "ssm_in"},
    {"in_proj_z", "attn_gate"},
    {"in_proj_a", "ssm_alpha"},
    {"in_proj_b", "ssm_beta"},
    {"in_proj_ba", "ssm_ba"},
    {"conv1d", "ssm_conv1d"},
    {"out_proj", "ssm_out"},
    {"gate_proj", "ffn_gate"},
    {"up_proj", "ffn_up"},
    {"gate_up_proj input_linear", "ffn_gate_up"},
    {"down_proj output_linear", "ffn_down"},
    {"gate router proj", "ffn_gate_inp"},
    {"shared_expert_gate", "ffn_gate_inp_shexp"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
});

template <size_t Count>
std::string renamed(const std::array<Renaming, Count>& table, std::string_view word) {
  const auto* row = std::ranges::find_if(table, [&](const Renaming& each) { return has_word(each.theirs, word); });
  return std::string(row == table.end() ? "" : row->own);
}

class Conversion {
 public:
  explicit Conversion(const Architecture& model) : model_(model), name_(renamed(ggml_architectures, model.type)) {
    if (name_.empty()) refuse();
  }

  GgufHeader header() {
    header_.metadata = {{"general.architecture", name_}};
    set("block_count", model_.layers);
    set("context_length", model_.positions);
    set("attention.head_count", model_.heads);
    set("attention.head_count_kv", model_.key_heads);
    set("attention.key_length", model_.head_width);
    set("expert_used_count", model_.experts.chosen);
    set_windows();
    Architecture text_part = model_;
    text_part.vision.reset();
    for_each_module(text_part, {.experts = ModelCode::Experts::grouped}, [&](std::string_view path, Slot& slot) {
      for (const Parameter& parameter : slot->parameters) {
        if (parameter.can_shard()) add_parameter(split(path, "."), parameter);
      }
    });
    return header_;
  }

 private:
  [[noreturn]] void refuse() const {
    throw NotModelled(
        text("a GGUF of the architecture '{}' cannot be sized from its name. Give the file itself", model_.type));
  }

  void set(std::string_view key, Value value) {
    const std::string whole = text("{}.{}", name_, key);
    if (std::ranges::count(header_.metadata, whole, &Value::Entry::key) > 0) return;
    header_.metadata.push_back({whole, std::move(value)});
  }

  void set_windows() {
    set("attention.sliding_window", model_.window);
    if (!has_word("gemma4 llama4 olmo2", name_) || model_.window == 0) return;
    Value::List pattern;
    for (const bool has_window : model_.window_in_layer) pattern.emplace_back(int64_t{has_window ? 1 : 0});
    set("attention.sliding_window_pattern", std::move(pattern));
  }

  std::string role_of(const std::vector<std::string>& steps) const {
    const std::string& last = steps.back();
    if (has_word("norm norm_f", last)) {
      return layer_ < 0 ? "output_norm" : parse_number(steps.end()[-2]) ? "attn_norm" : "ssm_norm";
    }
    const bool norms_twice = has_word("gemma2 gemma3 gemma4 olmo2", name_);
    if (last == "post_attention_layernorm" && norms_twice) return "post_attention_norm";
    return renamed(module_roles, last);
  }

  void add_parameter(const std::vector<std::string>& steps, const Parameter& parameter) {
    const auto number =
        std::ranges::find_if(steps, [](const std::string& step) { return parse_number(step).has_value(); });
    layer_ = number == steps.end() ? -1 : std::stoll(*number);
    const std::string role = role_of(steps);
    Shape shape;
    for (int axis = parameter.tensor.shape().rank(); axis-- > 0;) shape.push_back(parameter.tensor.size(axis));
    const auto lies_in = [&](std::string_view names) {
      return std::ranges::any_of(steps, [&](const std::string& step) { return has_word(names, step); });
    };
    const bool is_shared = model_.experts.count > 0 && lies_in("shared_expert shared_experts shared_mlp");
    const std::string_view kind = lies_in("experts") ? "_exps" : is_shared ? "_shexp" : "";
    if (parameter.kind == Parameter::Kind::vector) {
      add_vector(role.empty() ? steps.back() : role + std::string(kind), parameter.name, shape);
    } else if (role.empty()) {
      refuse();
    } else if (role.starts_with("ffn_")) {
      add_feed_forward(role, kind, shape);
    } else {
      add_matrix(role, shape, steps.back() == "in_proj_qkvz");
    }
  }

  void add(std::string_view name, std::string_view type, const Shape& shape) {
    const std::string prefix = layer_ < 0 ? "" : text("blk.{}.", layer_);
    header_.tensors.push_back({text("{}{}", prefix, name), &ggml_type(type), shape});
  }

  void add_vector(std::string_view role, std::string_view name, const Shape& shape) {
    if (name == "gate_up_proj_bias") {
      for (const char* half : {"ffn_gate_exps.bias", "ffn_up_exps.bias"}) add(half, "f32", shape.with(0, shape[0] / 2));
    } else {
      add(name == "down_proj_bias" ? "ffn_down_exps.bias" : text("{}.{}", role, name), "f32", shape);
    }
  }

  void add_feed_forward(const std::string& role, std::string_view kind, Shape shape) {
    if (role.starts_with("ffn_gate_inp")) return add(role + ".weight", "f32", shape);
    const int64_t halves = role == "ffn_gate_up" ? 2 : 1;
    const Architecture::Experts& experts = model_.experts;
    if (kind == "_exps") {  // some families store them transposed
      shape = role == "ffn_down" ? Shape{experts.intermediate, model_.hidden, experts.count}
                                 : Shape{model_.hidden, halves * experts.intermediate, experts.count};
    }
    const auto add_as = [&](std::string_view name, const Shape& own) {
      add(text("{}{}.weight", name, kind), name_ == "gpt-oss" ? "mxfp4" : "f16", own);
    };
    if (halves == 1 || name_ == "gemma4") return add_as(role, shape);
    if (has_word("glm4 phi3", name_)) return add_as("ffn_up", shape);
    for (const char* half : {"ffn_gate", "ffn_up"}) add_as(half, shape.with(1, shape[1] / 2));
  }

  void add_matrix(const std::string& role, const Shape& shape, bool holds_gate) {
    if (role == "attn_kv_b") return add_latent_expansion(shape);
    if (role == "ssm_conv1d") return add_convolution({shape[0], shape[2]});
    const int64_t gate = holds_gate ? recurrent_width() : 0;
    add(role + ".weight", "f16", shape.with(1, shape[1] - gate));
    if (holds_gate) add("attn_gate.weight", "f16", shape.with(1, gate));
  }

  // It is cut in two, so that the cache can hold the latents alone.
  void add_latent_expansion(const Shape& shape) {
    const int64_t latent = shape[0];
    const int64_t plain = model_.head_width - model_.rotary_width;
    add("attn_k_b.weight", "f16", {plain, latent, model_.heads});
    add("attn_v_b.weight", "f16", {latent, shape[1] / model_.heads - plain, model_.heads});
    set("attention.kv_lora_rank", latent);
    set("rope.dimension_count", model_.rotary_width);
  }

  int64_t recurrent_width() const { return model_.mixers[layer_].heads * model_.mixers[layer_].width; }

  void add_convolution(const Shape& shape) {
    add("ssm_conv1d.weight", "f32", shape);
    const int64_t inner = recurrent_width();
    const int64_t state = model_.mixers[layer_].state / inner;
    set("ssm.conv_kernel", shape[0]);
    set("ssm.inner_size", inner);
    set("ssm.state_size", state);
    set("ssm.group_count", (shape[1] - inner) / (2 * state));
  }

  const Architecture& model_;
  std::string name_;
  GgufHeader header_;
  int64_t layer_ = -1;  // of the parameter at hand; -1 outside the layers
};

}  // namespace

GgufHeader converted_header(const Architecture& model) { return Conversion(model).header(); }

}  // namespace willfit
