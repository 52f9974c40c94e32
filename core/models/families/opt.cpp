// OPT and Galactica. OPT-350M norms after each branch, and has embeddings of half its hidden size.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/positions.h"
#include "models/families.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class OptLayer : public DecoderLayer {
 public:
  OptLayer(const Blueprint& plan, int layer, bool norms_first)
      : model_(plan.model),
        norms_first_(norms_first),
        attention_(add_child("self_attn", attention(plan, layer, {.output_name = "out_proj"}))),
        first_norm_(add_child("self_attn_layer_norm", make_norm(plan, Norm::Kind::layer))),
        up_(add_child("fc1", make_linear(plan, model_.hidden, model_.intermediate, model_.mlp_bias))),
        down_(add_child("fc2", make_linear(plan, model_.intermediate, model_.hidden, model_.mlp_bias))),
        second_norm_(add_child("final_layer_norm", make_norm(plan, Norm::Kind::layer))) {}

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    Tensor x = norms_first_ ? (*first_norm_)(input, pass) : input;
    x = (*attention_)(x, pass);
    const Tensor scores = std::move(pass.scores);
    x = dropout(x, model_.residual_dropout && pass.training);
    x = add(input, x);
    if (!norms_first_) x = (*first_norm_)(x, pass);
    const Tensor residual = x;
    if (norms_first_) x = (*second_norm_)(x, pass);
    x = (*up_)(x, pass);
    x = activate(model_.activation, x);
    x = (*down_)(x, pass);
    x = dropout(x, model_.residual_dropout && pass.training);
    x = add(residual, x);
    return norms_first_ ? x : (*second_norm_)(x, pass);
  }

 private:
  const Architecture& model_;
  bool norms_first_;
  Slot& attention_;
  Slot& first_norm_;
  Slot& up_;
  Slot& down_;
  Slot& second_norm_;
};

class OptBody : public Module {
 public:
  OptBody(const Blueprint& plan, bool norms_first, bool norms_last)
      : plan_(plan),
        tokens_(add_child("embed_tokens",
                          std::make_unique<Embedding>(plan, plan.model.vocabulary, false, plan.model.embedding_width))),
        positions_(add_child("embed_positions", std::make_unique<Embedding>(plan, plan.model.positions + 2))),
        narrowing_(add_projection("project_out", plan.model.hidden, plan.model.embedding_width)),
        widening_(add_projection("project_in", plan.model.embedding_width, plan.model.hidden)),
        norm_(norms_last ? &add_child("final_layer_norm", make_norm(plan, Norm::Kind::layer)) : nullptr),
        layers_(add_child(
            "layers", stack_of_layers(plan, [&](int i) { return std::make_unique<OptLayer>(plan, i, norms_first); }))) {
  }

 protected:
  Tensor forward(const Tensor& ids, Pass& outer) override {
    Pass pass = outer;  // masks end with this call
    Tensor embedded = (*tokens_)(ids, pass);
    const Tensor places = plan_.runtime.empty({ids.shape(), DType::int64}, "positions");
    make_masks(plan_, embedded, pass);
    const Tensor placed = (*positions_)(places, pass);
    if (widening_) embedded = (**widening_)(embedded, pass);
    Tensor x = add(embedded, placed);
    for (const Child& layer : layers_->children) {
      pass.hand_back(x);
      x = (*layer.slot)(x, pass);
    }
    if (norm_) x = (**norm_)(x, pass);
    if (narrowing_) x = (**narrowing_)(x, pass);
    pass.hand_back(x);
    return x;
  }

 private:
  Slot* add_projection(const char* name, int64_t in, int64_t out) {
    return in == out ? nullptr : &add_child(name, make_linear(plan_, in, out));
  }

  const Blueprint& plan_;
  Slot& tokens_;
  Slot& positions_;
  Slot* narrowing_;
  Slot* widening_;
  Slot* norm_;
  Slot& layers_;
};

}  // namespace

Architecture read_opt(const ModelConfig& config) {
  Architecture model =
      read_llama_keys(config, {.vocabulary = 50272, .hidden = 768, .layers = 12, .heads = 12, .tied_head = true});
  use_all_heads(config, model, "num_attention_heads");
  model.embedding_width = config.size("word_embed_proj_dim", model.hidden);
  model.intermediate = config.size("ffn_dim", 3072);
  model.rotary_width = 0;
  model.activation = config.activation("activation_function", "relu");
  model.qkv_bias = model.output_bias = model.mlp_bias = config.flag("enable_bias", true);
  model.residual_dropout = config.number("dropout", 0.1) > 0;
  model.body_name = "model.decoder";
  const bool norms_first = config.flag("do_layer_norm_before", true);
  const bool norms_last = norms_first && !config.flag("_remove_final_layer_norm", false);
  model.build_body = [=](const Blueprint& plan) -> Slot {
    return std::make_unique<OptBody>(plan, norms_first, norms_last);
  };
  return model;
}

}  // namespace willfit
