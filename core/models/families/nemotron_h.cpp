// Nemotron-H, Nemotron Nano 2 and Nemotron 3: each layer is only one of Mamba 2, attention, an MLP and experts.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/families.h"
#include "models/recurrent/recurrent.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

constexpr Norm::Kind nemotron_norm = Norm::Kind::rms_weighted_in_float;

class OneBranchLayer : public DecoderLayer {
 public:
  OneBranchLayer(const Blueprint& plan, Slot mixer)
      : norm_(add_child("norm", make_norm(plan, nemotron_norm))), mixer_(add_child("mixer", std::move(mixer))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor y = (*norm_)(x, pass);
    y = (*mixer_)(y, pass);
    const Tensor scores = std::move(pass.scores);
    return add(x, y);
  }

 private:
  Slot& norm_;
  Slot& mixer_;
};

Slot nemotron_mixer(const Blueprint& plan, int layer, const MambaShapes& shapes) {
  const Architecture& model = plan.model;
  if (model.mixers[layer].kind == Mixer::Kind::recurrent) return mamba(plan, shapes);
  if (model.mixers[layer].kind == Mixer::Kind::attention) return attention(plan, layer);
  const auto mlp = [&plan](int64_t width) {
    return plain_mlp(plan, Linear::Form::standard, {"up_proj", "down_proj"}, plan.model.mlp_bias, width);
  };
  if (model.experts.count == 0 || !model.experts.in_layer[layer]) return mlp(model.intermediate);
  return mixture_of_experts(plan, {.router = {.scores = Routing::Scores::sigmoid, .in_float = true},
                                   .experts = {.one = [&] { return mlp(model.experts.intermediate); }},
                                   .shared = mlp(model.experts.shared)});
}

// A letter for each layer, from a list of their kinds or from the older pattern.
std::string read_pattern(const ModelConfig& config) {
  const std::string_view list = config.has("layers_block_type") ? "layers_block_type" : "layer_types";
  const std::string_view key = config.has(list) ? list : "hybrid_override_pattern";
  std::string pattern = config.has(list) ? "" : config.word(key, "ME*-");
  constexpr std::string_view letters = "M*-E";
  for (const Value& entry : config.list(list)) {
    pattern +=
        letters[layer_kind(config, list, entry, {"linear_attention mamba", "full_attention attention", "mlp", "moe"})];
  }
  if (pattern.empty() || pattern.size() > most_layers || pattern.find_first_not_of(letters) != std::string::npos) {
    throw BadInput(text("{} must give 1 to {} layers, each Mamba (M), attention (*), an MLP (-) or experts (E)", key,
                        with_commas(most_layers)),
                   config.where(key));
  }
  return pattern;
}

Architecture::Experts read_nemotron_experts(const ModelConfig& config, const std::string& pattern) {
  if (std::ranges::count(pattern, 'E') == 0) return {};
  Architecture::Experts experts{.count = config.size("n_routed_experts", 8, most_experts),
                                .chosen = config.size("num_experts_per_tok", 2),
                                .intermediate = config.size("moe_intermediate_size", 7688),
                                .normalizes_weights = config.flag("norm_topk_prob", true),
                                .come_before_router = true,
                                .shared = config.size("moe_shared_expert_intermediate_size", 7688),
                                .latent = config.size("moe_latent_size", 0),
                                .has_gate = false};
  for (const char letter : pattern) experts.in_layer.push_back(letter == 'E');
  return experts;
}

// The first configs have other names for some of these.
MambaShapes read_nemotron_mamba(const ModelConfig& config) {
  const auto size = [&](std::string_view older, std::string_view key, int64_t usual) {
    return config.size(older, config.size(key, usual, most_in_state), most_in_state);
  };
  const MambaShapes shapes{.heads = config.size("mamba_num_heads", 128, most_in_state),
                           .width = config.size("mamba_head_dim", 64, most_in_state),
                           .groups = size("mamba_n_groups", "n_groups", 8),
                           .state = config.size("ssm_state_size", 128, most_in_state),
                           .kernel = size("mamba_d_conv", "conv_kernel", 4),
                           .chunk = size("mamba_chunk_size", "chunk_size", 128),
                           .convolution_bias = config.flag("mamba_conv_bias", config.flag("use_conv_bias", true)),
                           .projection_bias = config.flag("use_bias", false)};
  require_multiple(config, "mamba_num_heads", shapes.heads, "n_groups", shapes.groups);
  return shapes;
}

}  // namespace

Architecture read_nemotron_h(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {.vocabulary = 131072,
                                                .intermediate = 21504,
                                                .key_heads = 8,
                                                .head_width = config.size("attention_head_dim", 128),
                                                .positions = 4096});
  const std::string pattern = read_pattern(config);
  const MambaShapes shapes = read_nemotron_mamba(config);
  model.layers = std::ssize(pattern);
  model.window_in_layer.assign(model.layers, false);
  model.rotary_width = 0;
  model.activation = config.activation("mlp_hidden_act", "relu2");
  model.mlp_bias = config.flag("mlp_bias", false);
  model.experts = read_nemotron_experts(config, pattern);
  model.mixers = plain_mixers(model);
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '*') model.mixers[i] = pattern[i] == 'M' ? shapes.mixer() : Mixer{.kind = Mixer::Kind::none};
  }
  model.draft_layers = config.size("num_nextn_predict_layers", 0, most_layers, 0);
  model.scan_package = "mamba-ssm";
  model.lora_targets = "q_proj k_proj v_proj o_proj";
  model.build_body = [shapes](const Blueprint& plan) {
    const auto layer = [&](int i) { return std::make_unique<OneBranchLayer>(plan, nemotron_mixer(plan, i, shapes)); };
    return rotary_body(plan, {.layer = layer, .norm = nemotron_norm, .names = {"embeddings", "layers", "norm_f"}});
  };
  return model;
}

}  // namespace willfit
