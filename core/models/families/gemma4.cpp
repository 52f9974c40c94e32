// transformers' modeling_gemma4.py. Layers that see the whole row have wider heads than those with a window.
#include <algorithm>

#include "base/error.h"
#include "models/blocks/decoder.h"
#include "models/blocks/experts.h"
#include "models/blocks/gemma4_attention.h"
#include "models/blocks/positions.h"
#include "models/blocks/vision.h"
#include "models/families.h"
#include "models/towers/towers.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

constexpr Norm::Kind gemma4_norm = Norm::Kind::rms_in_float;

struct Gemma4Shapes {
  int64_t full_key_heads = 0;
  int64_t full_head_width = 0;
  bool full_keys_are_values = false;
  int64_t first_shared = 0;  // from this layer on, none makes keys and values
  bool widens_shared_mlps = false;
  int64_t own_vocabulary = 0;
  int64_t own_width = 0;  // of the embedding that each layer has for itself; 0 for none
};

class Gemma4Router : public Module {
 public:
  explicit Gemma4Router(const Blueprint& plan)
      : experts_(plan.model.experts),
        scale_(add_parameter(plan.runtime, "scale", {{plan.model.hidden}, plan.dtype}, Parameter::Kind::vector)),
        expert_scales_(
            add_parameter(plan.runtime, "per_expert_scale", {{experts_.count}, plan.dtype}, Parameter::Kind::vector)),
        norm_(add_child("norm", make_norm(plan, Norm::Kind::rms_unweighted))),
        scores_(add_child("proj", make_linear(plan, plan.model.hidden, experts_.count))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Tensor y = (*norm_)(x, pass);
    y = mul_scalar(mul(y, scale_));
    const Tensor scores = (*scores_)(y, pass);
    const auto [weights, chosen] = topk(softmax(scores, DType::float32), experts_.chosen);
    const Tensor scales = index_rows(expert_scales_, reshape(chosen, {chosen.elements()}));
    return mul(normalize(weights), reshape(scales, weights.shape()));
  }

 private:
  const Architecture::Experts& experts_;
  const Tensor& scale_;
  const Tensor& expert_scales_;
  Slot& norm_;
  Slot& scores_;
};

class Gemma4Layer : public DecoderLayer {
 public:
  Gemma4Layer(const Blueprint& plan, Slot attention, bool stores_heads, int64_t intermediate, int64_t own_width)
      : plan_(plan),
        stores_heads_(stores_heads),
        scalar_(add_parameter(plan.runtime, "layer_scalar", {{1}, plan.dtype}, Parameter::Kind::buffer)),
        attention_(add_child("self_attn", std::move(attention))),
        mlp_(add_child("mlp", gated_mlp(plan, intermediate))),
        norms_{add_norm("input_layernorm"), add_norm("post_attention_layernorm"), add_norm("pre_feedforward_layernorm"),
               add_norm("post_feedforward_layernorm")} {
    if (own_width > 0) {
      own_ = {&add_child("per_layer_input_gate", make_linear(plan, plan.model.hidden, own_width)),
              &add_child("per_layer_projection", make_linear(plan, own_width, plan.model.hidden)),
              add_norm("post_per_layer_input_norm")};
    }
    if (plan.model.experts.count > 0) {
      sparse_ = {&add_child("router", std::make_unique<Gemma4Router>(plan)),
                 &add_child("experts", routed_experts(plan)), add_norm("post_feedforward_layernorm_1"),
                 add_norm("post_feedforward_layernorm_2"), add_norm("pre_feedforward_layernorm_2")};
    }
  }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    if (stores_heads_ && plan_.runtime.in_backward && !x->grad_fn) pass.shared_heads->inputs.push_back(x);
    Tensor y = (**norms_[0])(x, pass);
    y = (*attention_)(y, pass);
    const Tensor scores = std::move(pass.scores);
    y = (**norms_[1])(y, pass);
    y = add(x, y);
    Tensor residual = y;
    y = (**norms_[2])(y, pass);
    y = (*mlp_)(y, pass);
    const std::array<Tensor, 2> branches = sparse_.router ? with_experts(y, residual, pass) : std::array<Tensor, 2>();
    if (sparse_.router) y = add(branches[0], branches[1]);
    y = (**norms_[3])(y, pass);
    y = add(residual, y);
    if (own_.gate) {
      residual = y;
      y = add(residual, own_embedding(residual, pass));
    }
    Op in_place("scale", y);
    in_place.save(scalar_);
    return in_place.finish(detach(y), [](Backward& step) { step.make(0, step.like_grad()); });
  }

 private:
  Slot* add_norm(const char* name) { return &add_child(name, make_norm(plan_, gemma4_norm)); }

  // The MLP's result and the experts', each normed.
  std::array<Tensor, 2> with_experts(const Tensor& dense, const Tensor& residual, Pass& pass) const {
    const Tensor first = (**sparse_.after_mlp)(dense, pass);
    const Tensor flat = reshape(residual, {residual.size(0) * residual.size(1), residual.size(2)});
    const Tensor weights = (**sparse_.router)(flat, pass);
    Tensor y = (**sparse_.before_experts)(flat, pass);
    y = call_experts(**sparse_.experts, y, weights, pass);
    return {first, (**sparse_.after_experts)(reshape(y, residual.shape()), pass)};
  }

  Tensor own_embedding(const Tensor& x, Pass& pass) const {
    Tensor y = (**own_.gate)(x, pass);
    y = activate(plan_.model.activation, y);
    y = mul(y, pass.side_input);
    y = (**own_.projection)(y, pass);
    return (**own_.norm)(y, pass);
  }

  struct Own {
    Slot* gate = nullptr;
    Slot* projection = nullptr;
    Slot* norm = nullptr;
  };

  struct Sparse {
    Slot* router = nullptr;
    Slot* experts = nullptr;
    Slot* after_mlp = nullptr;
    Slot* after_experts = nullptr;
    Slot* before_experts = nullptr;
  };

  const Blueprint& plan_;
  bool stores_heads_;
  const Tensor& scalar_;
  Slot& attention_;
  Slot& mlp_;
  std::array<Slot*, 4> norms_;
  Own own_;
  Sparse sparse_;
};

// The model as its layers of one kind see it.
Architecture as_seen_by(bool windowed, Architecture model, const Gemma4Shapes& shapes) {
  model.window_in_layer.assign(model.window_in_layer.size(), windowed);
  if (windowed) return model;
  model.key_heads = shapes.full_key_heads;
  model.head_width = model.rotary_width = shapes.full_head_width;
  model.vision.reset();  // an image's tokens see each other only within windows
  return model;
}

class Gemma4Body : public Module {
 public:
  Gemma4Body(const Blueprint& plan, const Gemma4Shapes& shapes)
      : plan_(plan),
        shapes_(shapes),
        kinds_{as_seen_by(false, plan.model, shapes), as_seen_by(true, plan.model, shapes)},
        full_{kinds_[0], plan.code, plan.dtype, plan.runtime},
        windowed_{kinds_[1], plan.code, plan.dtype, plan.runtime},
        embedding_(add_child("embed_tokens", std::make_unique<Embedding>(plan, plan.model.vocabulary, true))),
        layers_(add_child("layers", stack_of_layers(plan, [this](int i) { return layer(i); }))),
        norm_(add_child("norm", make_norm(plan, gemma4_norm))) {
    if (shapes.own_width == 0) return;
    const int64_t width = plan.model.layers * shapes.own_width;
    own_table_ =
        &add_child("embed_tokens_per_layer", std::make_unique<Embedding>(plan, shapes.own_vocabulary, true, width));
    own_projection_ = &add_child("per_layer_model_projection", make_linear(plan, plan.model.hidden, width));
    own_norm_ = &add_child("per_layer_projection_norm", std::make_unique<Norm>(plan, gemma4_norm, shapes.own_width));
  }

 protected:
  Tensor forward(const Tensor& ids, Pass& outer) override {
    Pass pass = outer;
    Tensor embedded = (*embedding_)(ids, pass);
    Tensor looked_up = own_table_ ? (**own_table_)(ids, pass) : Tensor();
    const ImageInputs images(plan_.code, embedded, pass);
    const Tensor own = looked_up ? own_embeddings(embedded, looked_up, pass) : Tensor();
    if (!plan_.model.vision) looked_up.reset();  // otherwise the outer model holds it
    make_masks(full_, embedded, pass);
    make_masks(windowed_, embedded, pass);
    make_rotation(full_, embedded, pass.batch, pass.full);
    make_rotation(windowed_, embedded, pass.batch, pass.windowed);
    pass.shared_heads = std::make_shared<SharedHeads>();
    const auto cut = [](SharedHeads* shared) { cut_from_graph(shared->heads); };
    const std::unique_ptr<SharedHeads, decltype(cut)> on_leaving(pass.shared_heads.get());
    const Tensor x = (*norm_)(through_layers(embedded, own, pass), pass);
    pass.hand_back(x);
    return x;
  }

 private:
  Slot layer(int index) const {
    using Sharing = Gemma4AttentionParts::Sharing;
    const std::vector<bool>& windows = plan_.model.window_in_layer;
    const bool windowed = windows[index];
    const bool reuses = index >= shapes_.first_shared;
    const auto shared = windows.begin() + shapes_.first_shared;
    Gemma4AttentionParts parts{.keys_are_values = shapes_.full_keys_are_values && !windowed};
    if (reuses) {
      parts.sharing = Sharing::reuses;
    } else if (std::find(windows.begin() + index + 1, shared, windowed) == shared) {
      parts.sharing = Sharing::stores;
    }
    return std::make_unique<Gemma4Layer>(
        plan_, gemma4_attention(windowed ? windowed_ : full_, index, parts), parts.sharing == Sharing::stores,
        plan_.model.intermediate * (reuses && shapes_.widens_shared_mlps ? 2 : 1), shapes_.own_width);
  }

  // Of all layers, side by side.
  Tensor own_embeddings(const Tensor& embedded, const Tensor& looked_up, Pass& pass) const {
    Tensor y = mul_scalar((**own_projection_)(embedded, pass));
    y = (**own_norm_)(reshape(y, {y.size(0), y.size(1), plan_.model.layers, shapes_.own_width}), pass);
    return mul_scalar(add(reshape(y, looked_up.shape()), looked_up));
  }

  Tensor through_layers(Tensor x, Tensor own, Pass& pass) const {
    int64_t index = 0;
    for (const Child& child : layers_->children) {
      if (index == shapes_.first_shared && can_trim(x, pass)) trim(x, own, pass);
      const Scoped other_kind(plan_.model.window_in_layer[index++] ? pass.full : pass.windowed, {});
      pass.hand_back(x);
      x = call_with_side_input(*child.slot, x, own ? slice(own, 2, shapes_.own_width) : Tensor(), pass);
    }
    return x;
  }

  bool can_trim(const Tensor& x, const Pass& pass) const {
    const bool has_masks = pass.full.mask && pass.windowed.mask;
    return plan_.code.trims_shared_layers && plan_.code.attention != AttentionKind::flash && pass.skips_loss &&
           pass.logits_to_keep > 0 && pass.logits_to_keep < x.size(1) &&
           (has_masks || (pass.logits_to_keep == 1 && pass.cache_length == 0));
  }

  static void trim(Tensor& x, Tensor& own, Pass& pass) {
    for (Tensor* by_token : {&x, &own, &pass.full.mask, &pass.full.cos, &pass.full.sin, &pass.windowed.mask,
                             &pass.windowed.cos, &pass.windowed.sin}) {
      if (*by_token) *by_token = slice(*by_token, -2, pass.logits_to_keep);
    }
  }

  const Blueprint& plan_;
  Gemma4Shapes shapes_;
  std::array<Architecture, 2> kinds_;
  Blueprint full_;
  Blueprint windowed_;
  Slot& embedding_;
  Slot& layers_;
  Slot& norm_;
  Slot* own_table_ = nullptr;
  Slot* own_projection_ = nullptr;
  Slot* own_norm_ = nullptr;
};

Gemma4Shapes read_gemma4_shapes(const ModelConfig& config, const Architecture& model) {
  // Newer releases save the wide heads for each layer, and the last is always one of those.
  const ModelConfig last = config.section("per_layer_config").section(std::to_string(model.layers - 1));
  const bool keys_are_values = config.flag("attention_k_eq_v", false);
  const int64_t key_heads =
      keys_are_values ? config.size("num_global_key_value_heads", model.key_heads) : model.key_heads;
  const Gemma4Shapes shapes{
      .full_key_heads = last.size("num_key_value_heads", key_heads),
      .full_head_width = last.size("head_dim", config.size("global_head_dim", 512)),
      .full_keys_are_values = keys_are_values,
      .first_shared = model.layers - config.size("num_kv_shared_layers", 0, model.layers, 0),
      .widens_shared_mlps = config.flag("use_double_wide_mlp", false),
      .own_vocabulary = config.size("vocab_size_per_layer_input", 262144),
      .own_width = config.size("hidden_size_per_layer_input", 256, ModelConfig::largest_width, 0)};
  if (model.heads % shapes.full_key_heads != 0 || shapes.full_head_width % 2 != 0) {
    throw BadInput(
        "the model's shapes disagree: the global key-value heads must divide the heads, and be of even width",
        config.where("num_global_key_value_heads"));
  }
  const auto shared = model.window_in_layer.begin() + shapes.first_shared;
  const auto has_no_source = [&](bool kind) {
    return std::find(model.window_in_layer.begin(), shared, kind) == shared;
  };
  if (std::any_of(shared, model.window_in_layer.end(), has_no_source)) {
    throw BadInput("the model's shapes disagree: a layer that shares keys needs an earlier layer of its kind",
                   config.where("num_kv_shared_layers"));
  }
  return shapes;
}

}  // namespace

Architecture read_gemma4_text(const ModelConfig& config) {
  Architecture model = read_llama_keys(config, {.vocabulary = 262144,
                                                .hidden = 2304,
                                                .intermediate = 9216,
                                                .layers = 30,
                                                .heads = 8,
                                                .key_heads = 4,
                                                .head_width = 256,
                                                .positions = 131072,
                                                .tied_head = true});
  model.activation = config.activation("hidden_activation", "gelu_pytorch_tanh");
  model.qkv_bias = model.output_bias = config.flag("attention_bias", false);
  model.caps_logits = config.has("final_logit_softcapping");
  read_window(config, model, 512, [](int64_t layer) { return (layer + 1) % 6 != 0; });
  model.window_in_layer.back() = false;
  if (config.flag("enable_moe_block", false)) {
    model.experts = {.count = config.size("num_experts", 128, most_experts),
                     .chosen = config.size("top_k_experts", 8),
                     .intermediate = config.size("moe_intermediate_size", config.size("expert_intermediate_size", 704)),
                     .weighs_in_float = true,
                     .in_layer = std::vector<bool>(model.layers, true)};
  }
  const Gemma4Shapes shapes = read_gemma4_shapes(config, model);
  model.mixers = plain_mixers(model);
  for (int64_t i = 0; i < model.layers; ++i) {
    if (!model.window_in_layer[i]) model.mixers[i] = {.heads = shapes.full_key_heads, .width = shapes.full_head_width};
    if (i >= shapes.first_shared) model.mixers[i] = {.kind = Mixer::Kind::none};
  }
  model.build_body = build<Gemma4Body>(shapes);
  return model;
}

Architecture read_gemma4(const ModelConfig& config) {
  Architecture model = read_gemma4_text(config.section("text_config"));
  if (!config.has("vision_config")) return model;
  return with_tower(std::move(model), config, read_gemma4_tower(config));
}

}  // namespace willfit
