// GPT-2, and GPT-BigCode (SantaCoder, StarCoder), which adds multi-query attention.
#include "models/blocks/attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/positions.h"
#include "models/families.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class GptBlock : public DecoderLayer {
 public:
  GptBlock(const Blueprint& plan, int layer, Linear::Form form)
      : drops_(plan.model.residual_dropout),
        first_norm_(add_child("ln_1", make_norm(plan, Norm::Kind::layer))),
        attention_(add_child("attn", gpt_attention(plan, layer, form))),
        second_norm_(add_child("ln_2", make_norm(plan, Norm::Kind::layer))),
        mlp_(add_child("mlp", plain_mlp(plan, form))) {}

 protected:
  Tensor forward(const Tensor& input, Pass& pass) override {
    Tensor x = (*first_norm_)(input, pass);
    const Tensor attended = (*attention_)(x, pass);
    const Tensor scores = std::move(pass.scores);
    x = add(attended, input);
    const Tensor residual = x;
    x = (*second_norm_)(x, pass);
    Tensor y = (*mlp_)(x, pass);
    y = dropout(y, drops_ && pass.training);
    return add(residual, y);
  }

 private:
  bool drops_;
  Slot& first_norm_;
  Slot& attention_;
  Slot& second_norm_;
  Slot& mlp_;
};

class GptBody : public Module {
 public:
  GptBody(const Blueprint& plan, Linear::Form form)
      : plan_(plan),
        tokens_(add_child("wte", std::make_unique<Embedding>(plan, plan.model.vocabulary))),
        positions_(add_child("wpe", std::make_unique<Embedding>(plan, plan.model.positions))),
        layers_(
            add_child("h", stack_of_layers(plan, [&](int i) { return std::make_unique<GptBlock>(plan, i, form); }))),
        norm_(add_child("ln_f", make_norm(plan, Norm::Kind::layer))) {
    if (plan.code.stored_mask != ModelCode::StoredMask::once) return;
    add_parameter(plan.runtime, "bias", {{plan.model.positions, plan.model.positions}, DType::boolean},
                  Parameter::Kind::buffer);
  }

 protected:
  Tensor forward(const Tensor& ids, Pass& outer) override {
    Pass pass = outer;  // masks end with this call
    const Tensor embedded = (*tokens_)(ids, pass);
    const Tensor places =
        plan_.runtime.empty({{pass.batch.has_own_positions ? ids.size(0) : 1, ids.size(1)}, DType::int64}, "positions");
    const Tensor placed = (*positions_)(pass.batch.packed ? pass.batch.mask_or_positions : places, pass);
    Tensor x = add(embedded, placed);
    make_masks(plan_, embedded, pass);
    x = dropout(x, plan_.model.embedding_dropout && pass.training);
    return run_layers(plan_.model, *layers_, *norm_, std::move(x), pass);
  }

 private:
  const Blueprint& plan_;
  Slot& tokens_;
  Slot& positions_;
  Slot& layers_;
  Slot& norm_;
};

Architecture read_gpt2_keys(const ModelConfig& config, std::string_view activation) {
  Architecture model = read_gpt_keys(
      config, {.vocabulary = 50257, .hidden = 768, .layers = 12, .heads = 12, .positions = 1024, .tied_head = true},
      0.1);
  model.activation = config.activation("activation_function", activation);
  model.lora_targets = "c_attn";
  return model;
}

}  // namespace

Architecture read_gpt2(const ModelConfig& config) {
  Architecture model = read_gpt2_keys(config, "gelu_new");
  model.softmax_in_float = false;
  model.build_body = [](const Blueprint& plan) -> Slot {
    return std::make_unique<GptBody>(plan, Linear::Form::conv1d);
  };
  return model;
}

Architecture read_gpt_bigcode(const ModelConfig& config) {
  Architecture model = read_gpt2_keys(config, "gelu_pytorch_tanh");
  if (config.flag("multi_query", true)) model.key_heads = 1;
  model.build_body = [](const Blueprint& plan) -> Slot {
    return std::make_unique<GptBody>(plan, Linear::Form::standard);
  };
  return model;
}

}  // namespace willfit
