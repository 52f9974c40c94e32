// DeepSeek-V2 and V3, and the GLM models that take their experts or their attention too.
#include "models/families/deepseek.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/latent_attention.h"
#include "models/blocks/mixture.h"
#include "models/families.h"

namespace willfit {
namespace {

using Scores = Routing::Scores;

Slot deepseek_mlp(const Blueprint& plan, int layer, Scores scores) {
  const Architecture::Experts& experts = plan.model.experts;
  if (!experts.in_layer[layer]) return gated_mlp(plan, plan.model.intermediate);
  return mixture_of_experts(plan, {.router = {.scores = scores, .in_float = true},
                                   .experts = {.sorts_tokens = scores == Scores::softmax},
                                   .shared = experts.shared > 0 ? gated_mlp(plan, experts.shared) : nullptr});
}

struct LatentDefaults {
  int64_t query_rank = 1536;
  int64_t plain_width = 128;
  int64_t value_width = 128;
};

LatentShapes read_latent_attention(const ModelConfig& config, Architecture& model, const LatentDefaults& defaults) {
  const bool interleaves = config.flag("rope_interleave", true);
  const LatentShapes shapes{
      .query_rank = config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", defaults.query_rank),
      .latent = config.size("kv_lora_rank", 512),
      .value_width = config.size("v_head_dim", defaults.value_width),
      .rotation = interleaves ? LatentShapes::Rotation::pairs : LatentShapes::Rotation::halves};
  model.rotary_width = config.size("qk_rope_head_dim", 64);
  model.head_width = config.size("qk_nope_head_dim", defaults.plain_width) + model.rotary_width;
  model.key_heads = model.heads;
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.mixers.assign(model.layers,
                      {.kind = Mixer::Kind::latent, .heads = 1, .width = shapes.latent + model.rotary_width});
  return shapes;
}

auto latent_body(const LatentShapes& shapes, Scores scores = Scores::sigmoid) {
  return [=](const Blueprint& plan) {
    const auto layer = [&](int i) {
      return decoder_layer(plan,
                           {.attention = latent_attention(plan, i, shapes), .mlp = deepseek_mlp(plan, i, scores)});
    };
    return rotary_body(plan, {.layer = layer, .makes_masks = shapes.indexer.picked == 0});
  };
}

// A list in the config goes before the number of dense layers.
void read_sparse_layers(const ModelConfig& config, Architecture& model) {
  const auto kinds = read_layer_kinds(config, "mlp_layer_types", model.layers, "dense sparse");
  for (size_t i = 0; i < kinds.size(); ++i) model.experts.in_layer[i] = kinds[i] == "sparse";
}

// The other layers reuse the last one's choice of tokens.
std::vector<bool> layers_with_indexer(const ModelConfig& config, int64_t layers) {
  const auto kinds = read_layer_kinds(config, "indexer_types", layers, "full shared");
  const std::string pattern = kinds.empty() ? config.word("index_topk_pattern", "") : "";
  const int64_t step = config.size("index_topk_freq", 1);
  const int64_t offset = config.size("index_skip_topk_offset", 2, most_layers, 0);
  std::vector<bool> result;
  for (int64_t i = 0; i < layers; ++i) {
    const bool by_step = std::max<int64_t>(i - offset + 1, 0) % step == 0;
    result.push_back(!kinds.empty() ? kinds[i] == "full" : i < std::ssize(pattern) ? pattern[i] == 'F' : by_step);
  }
  return result;
}

}  // namespace

std::vector<std::string> read_layer_kinds(const ModelConfig& config, std::string_view key, int64_t layers,
                                          std::string_view allowed) {
  std::vector<std::string> kinds;
  for (const Value& entry : config.list(key)) {
    const auto* kind = entry.get<std::string>();
    if (!kind || !has_word(allowed, *kind)) {
      throw BadInput(text("{} takes {}, not {}", key, join(split(allowed, " "), " or "), entry.quoted()),
                     config.where(key));
    }
    kinds.push_back(*kind);
  }
  if (kinds.empty()) return kinds;
  if (std::ssize(kinds) < layers) {
    throw BadInput(text("{} has {} entries for {} layers", key, kinds.size(), layers), config.where(key));
  }
  kinds.resize(layers);
  return kinds;
}

void read_deepseek_experts(const ModelConfig& config, Architecture& model, const DeepSeekExperts& defaults) {
  const int64_t width = config.size("moe_intermediate_size", defaults.intermediate);
  model.experts = {.count = config.size("n_routed_experts", defaults.count, most_experts),
                   .chosen = config.size("num_experts_per_tok", defaults.chosen),
                   .intermediate = width,
                   .normalizes_weights = config.flag("norm_topk_prob", true),
                   .come_before_router = true,
                   .shared = width * config.size("n_shared_experts", defaults.shared, most_experts, 0),
                   .has_balancing_loss = false};
  const int64_t dense = config.size("first_k_dense_replace", defaults.dense_layers, most_layers, 0);
  for (int64_t i = 0; i < model.layers; ++i) model.experts.in_layer.push_back(i >= dense);
  model.draft_layers = config.size("num_nextn_predict_layers", 0, most_layers, 0);
  model.lora_targets.clear();
}

IndexerShapes read_indexer(const ModelConfig& config, const Architecture& model, const IndexerShapes& defaults) {
  return {.heads = config.size("index_n_heads", defaults.heads),
          .width = config.size("index_head_dim", defaults.width, ModelConfig::largest_width, model.rotary_width),
          .picked = config.size("index_topk", defaults.picked)};
}

Architecture read_deepseek_v2(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {.vocabulary = 102400});
  read_deepseek_experts(config, model,
                        {.count = 64, .chosen = 6, .intermediate = 1407, .shared = 2, .dense_layers = 0});
  model.experts.normalizes_weights = false;
  model.mlp_bias = config.flag("mlp_bias", false);
  LatentShapes shapes = read_latent_attention(config, model, {});
  shapes.rotation = LatentShapes::Rotation::complex;
  model.build_body = latent_body(shapes, Scores::softmax);
  return model;
}

Architecture read_deepseek_v3(const ModelConfig& config) {
  Architecture model = read_llama_keys(
      config,
      {.vocabulary = 129280, .hidden = 7168, .intermediate = 18432, .layers = 61, .heads = 128, .positions = 4096});
  read_deepseek_experts(config, model, {});
  model.build_body = latent_body(read_latent_attention(config, model, {}));
  return model;
}

Architecture read_glm4_moe(const ModelConfig& config) {
  Architecture model = read_llama_keys(
      config,
      {.vocabulary = 151552, .intermediate = 10944, .layers = 46, .heads = 96, .key_heads = 8, .positions = 131072});
  read_deepseek_experts(config, model, {.count = 128, .intermediate = 1408, .dense_layers = 1});
  read_rotary_share(config, model, 0.5);
  model.qkv_bias = config.flag("attention_bias", false);
  AttentionParts parts;
  if (config.flag("use_qk_norm", false)) parts.head_norm = Norm::Kind::rms;
  model.build_body = [parts](const Blueprint& plan) {
    const auto layer = [&](int i) {
      return decoder_layer(plan,
                           {.attention = attention(plan, i, parts), .mlp = deepseek_mlp(plan, i, Scores::sigmoid)});
    };
    return rotary_body(plan, {.layer = layer});
  };
  return model;
}

Architecture read_glm4_moe_lite(const ModelConfig& config) {
  Architecture model = read_llama_keys(
      config,
      {.vocabulary = 154880, .hidden = 2048, .intermediate = 10240, .layers = 47, .heads = 20, .positions = 202752});
  read_deepseek_experts(config, model, {.count = 64, .chosen = 4, .intermediate = 1536, .dense_layers = 1});
  read_sparse_layers(config, model);
  model.build_body =
      latent_body(read_latent_attention(config, model, {.query_rank = 768, .plain_width = 192, .value_width = 256}));
  return model;
}

Architecture read_glm_moe_dsa(const ModelConfig& config) {
  Architecture model = read_llama_keys(
      config,
      {.vocabulary = 154880, .hidden = 6144, .intermediate = 12288, .layers = 78, .heads = 64, .positions = 202752});
  read_deepseek_experts(config, model, {});
  read_sparse_layers(config, model);
  LatentShapes shapes =
      read_latent_attention(config, model, {.query_rank = 2048, .plain_width = 192, .value_width = 256});
  shapes.query_rank = config.size("q_lora_rank", 2048);  // the indexer reads it, so it cannot be turned off
  shapes.indexer = read_indexer(config, model, {.heads = 32, .width = 128, .picked = 2048});
  const std::vector<bool> indexes = layers_with_indexer(config, model.layers);
  for (int64_t i = 0; i < model.layers; ++i) model.mixers[i].index_width = indexes[i] ? shapes.indexer.width : 0;
  model.build_body = latent_body(shapes);
  return model;
}

}  // namespace willfit
