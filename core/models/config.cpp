#include "models/config.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace willfit {

ModelConfig::ModelConfig(const Value& document, std::string source) : document_(document), source_(std::move(source)) {}

template <typename T>
const T* ModelConfig::typed(std::string_view key, std::string_view wanted) const {
  if (!has(key)) return nullptr;
  const Value& value = *document_.find(key);
  if (!value.get<T>()) throw BadInput(text("{} must be {}, not {}", key, wanted, value.quoted()), where(key));
  return value.get<T>();
}

int64_t ModelConfig::size(std::string_view key, int64_t otherwise, int64_t most, int64_t least) const {
  const std::string wanted = text("a whole number from {} to {}", least, with_commas(most));
  const auto* value = typed<int64_t>(key, wanted);
  if (value && (*value < least || *value > most)) {
    throw BadInput(text("{} must be {}, not {}", key, wanted, *value), where(key));
  }
  return value ? *value : otherwise;
}

double ModelConfig::number(std::string_view key, double otherwise) const {
  if (!has(key)) return otherwise;
  if (const auto* integer = document_.find(key)->get<int64_t>()) return static_cast<double>(*integer);
  return *typed<double>(key, "a number");
}

bool ModelConfig::flag(std::string_view key, bool otherwise) const {
  const auto* value = typed<bool>(key, "true or false");
  return value ? *value : otherwise;
}

std::string ModelConfig::word(std::string_view key, std::string_view otherwise) const {
  const auto* value = typed<std::string>(key, "a name");
  return value ? *value : std::string(otherwise);
}

Value::List ModelConfig::list(std::string_view key) const {
  const auto* value = typed<Value::List>(key, "a list");
  return value ? *value : Value::List{};
}

std::vector<std::string> ModelConfig::names(std::string_view key) const {
  if (has(key) && document_.find(key)->get<std::string>()) return {word(key, "")};
  std::vector<std::string> found;
  for (const Value& entry : list(key)) {
    const auto* group = entry.get<Value::List>();
    for (const Value& item : group ? *group : Value::List{entry}) {
      const auto* name = item.get<std::string>();
      if (!name) throw BadInput(text("{} must list names, not {}", key, item.quoted()), where(key));
      found.push_back(*name);
    }
  }
  return found;
}

ModelConfig ModelConfig::section(std::string_view key) const {
  static const Value absent;
  return {typed<Value::Map>(key, "a mapping") ? *document_.find(key) : absent, source_};
}

Activation ModelConfig::activation(std::string_view key, std::string_view otherwise) const {
  const std::string name = word(key, otherwise);
  if (has_word("silu swish", name)) return Activation::silu;
  if (has_word("gelu gelu_pytorch_tanh", name)) return Activation::gelu;
  if (has_word("gelu_new gelu_fast", name)) return Activation::gelu_written_out;
  if (name == "quick_gelu") return Activation::quick_gelu;
  if (name == "relu2") return Activation::relu2;
  if (name == "relu") return Activation::relu;
  throw NotModelled(text("the activation '{}' is not modelled yet", name), where(key));
}

bool ModelConfig::is_null(std::string_view key) const { return document_.find(key) && !has(key); }

bool ModelConfig::has(std::string_view key) const {
  const Value* value = document_.find(key);
  return value && !value->is_null();
}

std::string ModelConfig::where(std::string_view key) const {
  if (const auto* entries = document_.get<Value::Map>()) {
    for (const Value::Entry& entry : *entries) {
      if (entry.key == key && entry.line > 0) return text("{}:{}", source_, entry.line);
    }
  }
  return source_;
}

const Value::Map& ModelConfig::entries() const {
  static const Value::Map none;
  const auto* entries = document_.get<Value::Map>();
  return entries ? *entries : none;
}

std::optional<DType> floating_dtype(std::string_view name) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

Architecture read_llama_keys(const ModelConfig& config, const LlamaDefaults& defaults) {
  Architecture model;
  model.vocabulary = config.size("vocab_size", defaults.vocabulary);
  model.hidden = config.size("hidden_size", defaults.hidden);
  model.intermediate = config.size("intermediate_size", defaults.intermediate);
  model.layers = config.size("num_hidden_layers", defaults.layers, most_layers);
  model.heads = config.size("num_attention_heads", defaults.heads);
  const bool has_usual_key_heads = defaults.key_heads > 0 && !config.is_null("num_key_value_heads");
  model.key_heads = config.size("num_key_value_heads", has_usual_key_heads ? defaults.key_heads : model.heads);
  model.head_width =
      config.size("head_dim", defaults.head_width > 0 ? defaults.head_width : model.hidden / model.heads);
  model.rotary_width = model.head_width;
  model.positions = config.size("max_position_embeddings", defaults.positions);
  model.activation = config.activation("hidden_act", "silu");
  model.tied_head = config.flag("tie_word_embeddings", defaults.tied_head);
  model.attention_dropout = config.number("attention_dropout", 0) > 0;
  model.window_in_layer.assign(model.layers, false);
  return model;
}

Architecture read_gpt_keys(const ModelConfig& config, const LlamaDefaults& defaults, double usual_dropout) {
  Architecture model;
  model.vocabulary = config.size("vocab_size", defaults.vocabulary);
  model.hidden = config.size("n_embd", defaults.hidden);
  model.intermediate = config.size("n_inner", 4 * model.hidden);
  model.layers = config.size("n_layer", defaults.layers, most_layers);
  model.heads = config.size("n_head", defaults.heads);
  use_all_heads(config, model, "n_head");
  model.positions = config.size("n_positions", defaults.positions);
  model.tied_head = config.flag("tie_word_embeddings", defaults.tied_head);
  model.attention_dropout = config.number("attn_pdrop", usual_dropout) > 0;
  model.residual_dropout = config.number("resid_pdrop", usual_dropout) > 0;
  model.embedding_dropout = config.number("embd_pdrop", usual_dropout) > 0;
  model.window_in_layer.assign(model.layers, false);
  model.body_name = "transformer";
  return model;
}

void use_all_heads(const ModelConfig& config, Architecture& model, std::string_view key) {
  if (model.hidden % model.heads != 0) throw BadInput(text("{} must divide the hidden size", key), config.where(key));
  model.key_heads = model.heads;
  model.head_width = model.hidden / model.heads;
}

void read_rotary_share(const ModelConfig& config, Architecture& model, double usual_share, std::string_view key) {
  const double share =
      config.number(key, config.section("rope_parameters").number("partial_rotary_factor", usual_share));
  const bool is_share = share > 0 && share <= 1;
  if (!is_share) throw BadInput(text("{} must be between 0 and 1", key), config.where(key));
  model.rotary_width = static_cast<int64_t>(static_cast<double>(model.head_width) * share);
}

void read_window(const ModelConfig& config, Architecture& model, int64_t usual_window,
                 const std::function<bool(int64_t)>& by_default) {
  model.window = config.is_null("sliding_window") ? 0 : config.size("sliding_window", usual_window);
  const Value::List types = config.list("layer_types");
  for (int64_t i = 0; model.window > 0 && i < model.layers; ++i) {
    const auto* type = i < std::ssize(types) ? types[i].get<std::string>() : nullptr;
    model.window_in_layer[i] = type ? *type == "sliding_attention" : by_default(i);
  }
}

}  // namespace willfit
