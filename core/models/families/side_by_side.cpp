// GPT-J, GPT-NeoX (Pythia) and Phi-2, whose layers run attention and the MLP side by side.
#include "base/error.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/families.h"

namespace willfit {
namespace {

Slot gptj_body(const Blueprint& plan) {
  const auto layer = [&](int i) {
    return parallel_layer(plan, {.attention = attention(plan, i, {.output_name = "out_proj", .may_store_mask = true}),
                                 .mlp = plain_mlp(plan, Linear::Form::standard, {"fc_in", "fc_out"}),
                                 .attention_name = "attn",
                                 .norm = Norm::Kind::layer,
                                 .norm_names = {"ln_1", nullptr}});
  };
  return rotary_body(plan, {.layer = layer, .norm = Norm::Kind::layer, .names = {"wte", "h", "ln_f"}});
}

Slot neox_body(const Blueprint& plan, bool side_by_side) {
  const auto layer = [&](int i) {
    return (side_by_side ? parallel_layer : decoder_layer)(
        plan, {.attention = interleaved_attention(plan, i),
               .mlp = plain_mlp(plan, Linear::Form::standard, {"dense_h_to_4h", "dense_4h_to_h"}),
               .attention_name = "attention",
               .norm = Norm::Kind::layer});
  };
  return rotary_body(plan,
                     {.layer = layer, .norm = Norm::Kind::layer, .names = {"embed_in", "layers", "final_layer_norm"}});
}

Slot phi_body(const Blueprint& plan, std::optional<Norm::Kind> head_norm) {
  const auto layer = [&](int i) {
    return parallel_layer(plan, {.attention = attention(plan, i, {.head_norm = head_norm, .output_name = "dense"}),
                                 .mlp = plain_mlp(plan, Linear::Form::standard, {"fc1", "fc2"}),
                                 .norm = Norm::Kind::layer,
                                 .norm_names = {"input_layernorm", nullptr}});
  };
  return rotary_body(
      plan, {.layer = layer, .norm = Norm::Kind::layer, .names = {"embed_tokens", "layers", "final_layernorm"}});
}

}  // namespace

Architecture read_gptj(const ModelConfig& config) {
  Architecture model = read_gpt_keys(config, {.vocabulary = 50400, .layers = 28, .heads = 16}, 0);
  model.activation = config.activation("activation_function", "gelu_new");
  model.rotary_width = config.is_null("rotary_dim") ? model.head_width : config.size("rotary_dim", 64);
  if (model.rotary_width > model.head_width)
    throw BadInput("rotary_dim is wider than a head", config.where("rotary_dim"));
  model.head_bias = model.scores_in_float = true;
  model.softmax_in_float = false;
  model.build_body = gptj_body;
  return model;
}

Architecture read_gpt_neox(const ModelConfig& config) {
  Architecture model =
      read_llama_keys(config, {.vocabulary = 50432, .hidden = 6144, .intermediate = 24576, .layers = 44, .heads = 64});
  use_all_heads(config, model, "num_attention_heads");
  read_rotary_share(config, model, 0.25, "rotary_pct");
  model.activation = config.activation("hidden_act", "gelu");
  model.qkv_bias = model.output_bias = config.flag("attention_bias", true);
  model.residual_dropout = model.embedding_dropout = config.number("hidden_dropout", 0) > 0;
  model.lora_targets = "query_key_value";
  model.body_name = "gpt_neox";
  const bool side_by_side = config.flag("use_parallel_residual", true);
  model.build_body = [side_by_side](const Blueprint& plan) { return neox_body(plan, side_by_side); };
  return model;
}

Architecture read_phi(const ModelConfig& config) {
  Architecture model =
      read_llama_keys(config, {.vocabulary = 51200, .hidden = 2048, .intermediate = 8192, .layers = 24});
  read_rotary_share(config, model, 0.5);
  model.activation = config.activation("hidden_act", "gelu_new");
  model.head_bias = model.qkv_bias = model.output_bias = true;
  model.residual_dropout = config.number("resid_pdrop", 0) > 0;
  model.embedding_dropout = config.number("embd_pdrop", 0) > 0;
  model.lora_targets = "q_proj v_proj fc1 fc2";
  const auto head_norm = config.flag("qk_layernorm", false) ? std::optional(Norm::Kind::layer) : std::nullopt;
  model.build_body = [head_norm](const Blueprint& plan) { return phi_body(plan, head_norm); };
  return model;
}

}  // namespace willfit
