#include "engines/ggml_model.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/config.h"

namespace willfit {
namespace {

// In these, all layers but every n-th have a window. llama.cpp ignores the windows of Mistral and Phi-3.
constexpr auto window_periods = std::to_array<std::pair<std::string_view, int64_t>>(
    {{"gemma2 gpt-oss gptoss", 2}, {"cohere2 exaone4 olmo2 olmo3", 4}, {"gemma3n", 5}, {"gemma3", 6}});

class Metadata {
 public:
  explicit Metadata(const GgufHeader& header) : values_(header.metadata), where_(header.name) {
    const Value* name = values_.find("general.architecture");
    if (!name || !name->get<std::string>()) throw BadInput("the GGUF header names no architecture", where_);
    architecture = *name->get<std::string>();
  }

  const Value* find(std::string_view key) const { return values_.find(text("{}.{}", architecture, key)); }

  // Some keys hold a list, with a value for each layer.
  int64_t size(std::string_view key, int64_t otherwise = 0, size_t layer = 0) const {
    const Value* value = find(key);
    if (!value) return otherwise;
    if (const auto* list = value->get<Value::List>(); list && layer < list->size()) value = &(*list)[layer];
    const auto* count = value->get<int64_t>();
    if (!count || *count < 0 || *count > ModelConfig::largest_width) {
      throw BadInput(text("the GGUF header is damaged: {}.{} is {}", architecture, key, value->quoted()), where_);
    }
    return *count;
  }

  std::string architecture;

 private:
  Value values_;
  std::string where_;
};

bool has_window(const Metadata& metadata, size_t layer) {
  if (metadata.size("attention.sliding_window") == 0) return false;
  constexpr std::string_view key = "attention.sliding_window_pattern";
  if (const Value* pattern = metadata.find(key); pattern && pattern->get<Value::List>()) {
    return metadata.size(key, 0, layer) != 0;
  }
  int64_t period = 1;
  for (const auto& [names, usual] : window_periods) {
    if (has_word(names, metadata.architecture)) period = usual;
  }
  period = metadata.size(key, period);
  return period == 0 || static_cast<int64_t>(layer + 1) % period != 0;
}

// As n_embd_r and n_embd_s in llama-hparams.cpp.
int64_t state_width(const Metadata& metadata, int64_t hidden) {
  if (const int64_t cached = metadata.size("shortconv.l_cache")) return hidden * (cached - 1);
  const int64_t inner = metadata.size("ssm.inner_size");
  const int64_t state = metadata.size("ssm.state_size");
  const int64_t taps = std::max<int64_t>(metadata.size("ssm.conv_kernel") - 1, 0);
  return checked_product(taps, inner + 2 * metadata.size("ssm.group_count") * state) + state * inner;
}

void size_cache(GgmlLayer& layer, const Metadata& metadata, size_t index, int64_t hidden) {
  layer.heads = std::max<int64_t>(metadata.size("attention.head_count", 1, index), 1);
  layer.key_heads = std::max<int64_t>(metadata.size("attention.head_count_kv", layer.heads, index), 1);
  layer.has_window = has_window(metadata, index);
  const int64_t head_width = metadata.size("attention.key_length", hidden / layer.heads);
  const bool is_recurrent = layer.find("ssm_out.weight") || layer.find("shortconv.conv.weight");
  if (is_recurrent) layer.state_width = state_width(metadata, hidden);
  if (const GgufTensor* keys = layer.find("attn_k.weight")) {
    const GgufTensor* values = layer.find("attn_v.weight");
    layer.key_width = keys->size(1);
    layer.value_width = (values ? values : keys)->size(1);
  } else if (layer.find("attn_k_b.weight")) {  // latent attention keeps one vector for keys and values
    layer.key_width = metadata.size("attention.kv_lora_rank") + metadata.size("rope.dimension_count");
  } else if (!is_recurrent && (layer.find("attn_qkv.weight") || layer.find("attn_kv_b.weight"))) {
    layer.key_width = layer.key_heads * head_width;
    layer.value_width = layer.key_heads * metadata.size("attention.value_length", head_width);
  }
}

void sort_tensor(const GgufTensor& tensor, GgmlModel& model) {
  const std::string_view name = tensor.name;
  const std::string_view group = name.substr(0, name.find('.'));
  model.parameters = checked_sum(model.parameters, tensor.shape.elements());
  model.file_bytes = checked_sum(model.file_bytes, tensor.bytes());
  if (group == "blk") {
    const double index = parse_number(name.substr(4, name.find('.', 4) - 4)).value_or(-1);
    // Those past the end predict further tokens, and are not loaded.
    if (index >= 0 && index < static_cast<double>(model.layers.size())) {
      model.layers[static_cast<size_t>(index)].tensors.push_back(tensor);
    }
  } else if (group.starts_with("per_layer_") && !group.ends_with("_embd")) {
    model.layers.front().tensors.push_back(tensor);
  } else if (has_word("v mm a", group)) {
    model.projector_bytes += tensor.bytes();
  } else {
    (group.ends_with("_embd") ? model.input : model.head).tensors.push_back(tensor);
  }
}

}  // namespace

const GgufTensor* GgmlLayer::find(std::string_view role) const {
  for (const GgufTensor& tensor : tensors) {
    const std::string_view name = tensor.name;
    if (name.ends_with(role) && (name.size() == role.size() || name[name.size() - role.size() - 1] == '.')) {
      return &tensor;
    }
  }
  return nullptr;
}

int64_t GgmlLayer::bytes() const {
  int64_t sum = 0;
  for (const GgufTensor& tensor : tensors) sum += tensor.bytes();
  return sum;
}

bool GgmlModel::has_known_graph() const {
  return has_word("deepseek2 gemma2 gemma3 gemma4 glm4moe gpt-oss llama phi3 qwen2 qwen3 qwen35 qwen35moe qwen3moe",
                  architecture);
}

GgmlModel describe_model(const GgufHeader& header) {
  const Metadata metadata(header);
  if (metadata.architecture == "clip") throw BadInput("this is a vision projector, not a model", header.name);
  const int64_t layers = metadata.size("block_count") - metadata.size("nextn_predict_layers");
  if (layers < 1 || layers > most_layers) {
    throw BadInput(text("the GGUF header gives the model {} layers", layers), header.name);
  }
  GgmlModel model{.architecture = metadata.architecture,
                  .positions = std::max<int64_t>(metadata.size("context_length", 4096), 1),
                  .window = metadata.size("attention.sliding_window"),
                  .experts_chosen = metadata.size("expert_used_count")};
  if (model.experts_chosen > most_experts) {
    throw BadInput(text("the GGUF header sends a token to {} experts", model.experts_chosen), header.name);
  }
  model.layers.resize(layers);
  for (const GgufTensor& tensor : header.tensors) sort_tensor(tensor, model);
  const GgufTensor* embedding = model.input.find("token_embd.weight");
  if (!embedding) throw BadInput("the file has no token_embd.weight, so it is not a whole language model", header.name);
  model.hidden = embedding->size(0);
  model.vocabulary = embedding->size(1);
  if (!model.head.find("output.weight")) model.head.tensors.push_back(*embedding);

  const int64_t with_own_cache = layers - metadata.size("attention.shared_kv_layers");
  for (int64_t i = 0; i < layers; ++i) {
    GgmlLayer& layer = model.layers[i];
    if (layer.tensors.empty())
      throw BadInput(text("the file has no tensors for layer {} of {}", i, layers), header.name);
    size_cache(layer, metadata, i, model.hidden);
    if (i >= with_own_cache) layer.key_width = layer.value_width = 0;
  }
  return model;
}

}  // namespace willfit
