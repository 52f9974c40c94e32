#include "models/stand_in.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/causal_lm.h"

namespace willfit {
namespace {

// Judgements, which docs/models.md holds against the known types.
constexpr double doubt_from_keys = 0.15;
constexpr double doubt_from_headers = 0.02;  // a checkpoint may hold what is not loaded

// The first of these keys that the config has.
int64_t any_size(const ModelConfig& config, std::string_view keys, int64_t otherwise = 0,
                 int64_t most = ModelConfig::largest_width) {
  for (const std::string& key : split(keys, " ")) {
    if (config.has(key)) return config.size(key, 0, most, otherwise > 0 ? 1 : 0);
  }
  return otherwise;
}

bool is_causal_language_model(const ModelConfig& config) {
  const auto is_causal = [&](const Value& entry) {
    const auto* name = entry.get<std::string>();
    return name && (name->ends_with("CausalLM") || name->ends_with("LMHeadModel") ||
                    (name->ends_with("ConditionalGeneration") && config.has("text_config")));
  };
  const Value::List classes = config.list("architectures");
  return !config.flag("is_encoder_decoder", false) && (classes.empty() || std::ranges::any_of(classes, is_causal));
}

// An MLP of just four times the hidden size has no gate, unless its activation is the one that comes with gates.
bool mlps_have_gates(const Architecture& model) {
  return model.activation == Activation::silu || model.intermediate != 4 * model.hidden;
}

void read_any_experts(const ModelConfig& config, Architecture& model) {
  const int64_t count =
      any_size(config, "num_local_experts num_experts n_routed_experts moe_num_experts", 0, most_experts);
  if (count <= 1) return;
  Architecture::Experts& experts = model.experts;
  experts.count = count;
  experts.chosen = any_size(config, "num_experts_per_tok experts_per_token top_k_experts moe_top_k moe_k", 2);
  experts.intermediate = any_size(config, "moe_intermediate_size expert_intermediate_size", model.intermediate);
  experts.shared = any_size(config, "shared_expert_intermediate_size shared_intermediate_size");
  if (experts.shared == 0)
    experts.shared = experts.intermediate * any_size(config, "n_shared_experts num_shared_experts", 0, most_experts);
  const int64_t dense_layers = any_size(config, "first_k_dense_replace num_dense_layers");
  for (int64_t i = 0; i < model.layers; ++i) experts.in_layer.push_back(i >= dense_layers);
}

Slot stand_in_mlp(const Blueprint& plan, int layer, bool has_gate) {
  const Architecture::Experts& experts = plan.model.experts;
  if (experts.count > 0 && experts.in_layer[layer]) {
    return mixture_of_experts(plan, {.shared = experts.shared > 0 ? gated_mlp(plan, experts.shared) : nullptr});
  }
  if (has_gate) return gated_mlp(plan, plan.model.intermediate);
  return plain_mlp(plan, Linear::Form::standard, {"up_proj", "down_proj"}, false);
}

std::optional<Architecture> read_usual_keys(const ModelConfig& config) {
  Architecture model;
  model.vocabulary = any_size(config, "vocab_size padded_vocab_size");
  model.hidden = any_size(config, "hidden_size n_embd n_embed d_model");
  model.layers = any_size(config, "num_hidden_layers n_layer n_layers num_layers", 0, most_layers);
  model.heads = any_size(config, "num_attention_heads n_head n_heads num_heads");
  if (std::min({model.vocabulary, model.hidden, model.layers, model.heads}) == 0) return std::nullopt;
  const bool shares_one_head = config.flag("multi_query", false);
  model.key_heads = any_size(config, "num_key_value_heads num_kv_heads n_kv_heads", shares_one_head ? 1 : model.heads);
  model.head_width = any_size(config, "head_dim kv_channels", std::max<int64_t>(model.hidden / model.heads, 1));
  model.rotary_width = model.head_width / 2 * 2;
  model.intermediate = any_size(config, "intermediate_size ffn_dim ffn_hidden_size n_inner", 4 * model.hidden);
  model.positions = any_size(config, "max_position_embeddings n_positions max_seq_len seq_length", 2048);
  const bool is_silu =
      has_word("silu swish swiglu", config.word("hidden_act", config.word("hidden_activation", "gelu")));
  model.activation = is_silu ? Activation::silu : Activation::gelu;
  model.window_in_layer.assign(model.layers, false);
  read_window(config, model, 0, [](int64_t) { return false; });
  read_any_experts(config, model);
  model.build_body = [has_gate = mlps_have_gates(model)](const Blueprint& plan) {
    const auto layer = [&](int i) {
      return decoder_layer(plan, {.attention = attention(plan, i), .mlp = stand_in_mlp(plan, i, has_gate)});
    };
    return rotary_body(plan, {.layer = layer});
  };
  return model;
}

}  // namespace

std::optional<Architecture> read_stand_in(const ModelConfig& config) {
  try {
    if (!is_causal_language_model(config)) return std::nullopt;
    const ModelConfig language = config.has("text_config") ? config.section("text_config") : config;
    std::optional<Architecture> model = read_usual_keys(language);
    if (!model) return std::nullopt;
    // transformers 4 leaves the key out of a saved config where it is true.
    model->tied_head = config.flag("tie_word_embeddings", language.flag("tie_word_embeddings", true));
    model->doubt_in_weights = doubt_from_keys;
    return model;
  } catch (const BadInput&) {
    return std::nullopt;  // the type may give a usual key another form, such as a width for each layer
  }
}

bool match_parameters(Architecture& stand_in, int64_t count) {
  Architecture trial = stand_in;
  const bool has_experts = std::ranges::count(trial.experts.in_layer, true) > 0;
  int64_t& width = has_experts ? trial.experts.intermediate : trial.intermediate;
  const int64_t at_first = count_parameters(trial);
  ++width;
  const int64_t for_each_column = count_parameters(trial) - at_first;
  width += (count - at_first) / for_each_column - 1;
  if (width < 1 || width > ModelConfig::largest_width) return false;
  trial.doubt_in_weights = doubt_from_headers;
  stand_in = std::move(trial);
  return true;
}

}  // namespace willfit
