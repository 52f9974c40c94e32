// Llama 3.2 Vision: Llama with further layers, which attend to the image. Without one they are skipped.
#include <algorithm>

#include "models/blocks/attention.h"
#include "models/blocks/attention_kernels.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mlp.h"
#include "models/blocks/positions.h"
#include "models/blocks/vision.h"
#include "models/causal_lm.h"
#include "models/families.h"
#include "models/towers/towers.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

class CrossAttention : public Module {
 public:
  CrossAttention(const Blueprint& plan, int layer)
      : plan_(plan),
        place_(2 * static_cast<size_t>(layer)),
        query_(add_projection("q_proj", plan.model.heads)),
        key_(add_projection("k_proj", plan.model.key_heads)),
        value_(add_projection("v_proj", plan.model.key_heads)),
        output_(add_child("o_proj", make_linear(plan, plan.model.heads * plan.model.head_width, plan.model.hidden))),
        query_norm_(add_child("q_norm", std::make_unique<Norm>(plan, Norm::Kind::rms, plan.model.head_width))),
        key_norm_(add_child("k_norm", std::make_unique<Norm>(plan, Norm::Kind::rms, plan.model.head_width))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    Heads heads;
    heads.query = (*query_norm_)(project(query_, x, pass), pass);
    if (pass.side_input) {
      heads.key = project(key_, pass.side_input, pass);
      heads.value = project(value_, pass.side_input, pass);
      heads.key = (*key_norm_)(heads.key, pass);
      if (pass.cache) store(heads, *pass.cache);
    } else {
      heads.key = (*pass.cache)[place_];
      heads.value = (*pass.cache)[place_ + 1];
    }
    Tensor y = attend(plan_, heads, pass.full.mask, {}, pass);
    y = contiguous(reshape(y, x.shape().with(2, y.size(2) * y.size(3))));
    return (*output_)(y, pass);
  }

 private:
  Slot& add_projection(const char* name, int64_t heads) {
    return add_child(name, make_linear(plan_, plan_.model.hidden, heads * plan_.model.head_width));
  }

  Tensor project(const Slot& projection, const Tensor& x, Pass& pass) const {
    const Tensor y = (*projection)(x, pass);
    const int64_t width = plan_.model.head_width;
    return transpose(reshape(y, {y.size(0), y.size(1), y.size(2) / width, width}), 1, 2);
  }

  void store(Heads& heads, std::vector<Tensor>& cache) const {
    const auto part = counted_as(plan_.runtime, Part::kv_cache);
    if (plan_.code.cache_copies) heads = {heads.query, cat(heads.key, {}, 2), cat(heads.value, {}, 2)};
    cache.insert(cache.end(), {heads.key, heads.value});
  }

  const Blueprint& plan_;
  size_t place_;  // in the cache
  Slot& query_;
  Slot& key_;
  Slot& value_;
  Slot& output_;
  Slot& query_norm_;
  Slot& key_norm_;
};

class MllamaBody : public Module {
 public:
  MllamaBody(const Blueprint& plan, const std::vector<int64_t>& cross_layers)
      : plan_(plan),
        cross_layers_(cross_layers),
        embedding_(add_child("embed_tokens", std::make_unique<Embedding>(plan, plan.model.vocabulary + 8))),
        layers_(add_child("layers", stack_of_layers(plan, [this](int i) { return layer(i); }))),
        norm_(add_child("norm", make_norm(plan, Norm::Kind::rms))) {}

 protected:
  Tensor forward(const Tensor& ids, Pass& outer) override {
    Pass pass = outer;
    std::vector<Tensor> tower_outputs;
    if (!pass.tower_outputs) pass.tower_outputs = &tower_outputs;
    const Tensor image = pass.sees_images ? pass.sees_images->image_features(pass) : Tensor();
    const int64_t patches = image ? image.size(1) : cached_patches(pass);
    const Tensor image_mask = patches > 0 ? cross_mask({ids.size(0), 1, ids.size(1), patches}) : Tensor();
    const Tensor embedded = (*embedding_)(ids, pass);
    make_masks(plan_, embedded, pass);
    make_rotation(plan_, embedded, pass.batch, pass.full);
    pass.windowed.mask = image_mask;  // every layer is given it, so every checkpoint keeps it
    Tensor x = embedded;
    int64_t index = 0;
    for (const Child& child : layers_->children) {
      pass.hand_back(x);
      if (!is_cross(index++)) {
        const Scoped kept(pass.side_input, image ? detach(image) : Tensor());
        x = (*child.slot)(x, pass);
      } else if (image_mask) {
        const Scoped mask(pass.full.mask, image_mask);
        x = call_with_side_input(*child.slot, x, image, pass);
      } else if (pass.cache && pass.past == 0) {
        pass.cache->resize(pass.cache->size() + 2, plan_.runtime.empty({{0, 0, 0, 0}, x.dtype()}, "cache"));
      }
    }
    x = (*norm_)(x, pass);
    pass.hand_back(x);
    return x;
  }

 private:
  bool is_cross(int64_t index) const { return std::ranges::count(cross_layers_, index) > 0; }

  Slot layer(int index) const {
    Slot mlp = gated_mlp(plan_, plan_.model.intermediate);
    if (!is_cross(index)) return decoder_layer(plan_, {.attention = attention(plan_, index), .mlp = std::move(mlp)});
    return decoder_layer(
        plan_, {.attention = gated(plan_, "cross_attn_attn_gate", std::make_unique<CrossAttention>(plan_, index)),
                .mlp = gated(plan_, "cross_attn_mlp_gate", std::move(mlp)),
                .attention_name = "cross_attn"});
  }

  int64_t cached_patches(const Pass& pass) const {
    if (pass.past == 0 || cross_layers_.empty()) return 0;
    return (*pass.cache)[2 * static_cast<size_t>(cross_layers_.front())].size(2);
  }

  // _prepare_cross_attention_mask
  Tensor cross_mask(const Shape& shape) const {
    const auto part = counted_as(plan_.runtime, Part::attention);
    const Tensor repeated = plan_.runtime.empty({shape, DType::int64}, "mask");
    const Tensor inverted = to(to(repeated, DType::float32), plan_.dtype);
    return masked_fill(inverted, to(inverted, DType::boolean));
  }

  const Blueprint& plan_;
  std::vector<int64_t> cross_layers_;
  Slot& embedding_;
  Slot& layers_;
  Slot& norm_;
};

}  // namespace

Architecture read_mllama_text_model(const ModelConfig& config) {
  Architecture model = read_llama_keys(
      config, {.vocabulary = 128256, .intermediate = 14336, .layers = 40, .key_heads = 8, .positions = 131072});
  model.attention_dropout = config.number("dropout", 0) > 0;
  model.tied_head = false;  // the embedding has eight more rows than the head
  model.lora_targets.clear();
  model.build_body = build<MllamaBody>(
      read_layer_list(config, "cross_attention_layers", {3, 8, 13, 18, 23, 28, 33, 38}, model.layers));
  return model;
}

Architecture read_mllama(const ModelConfig& config) {
  Architecture model =
      with_tower(read_mllama_text_model(config.section("text_config")), config, read_mllama_tower(config));
  model.tied_head = false;
  return model;
}

}  // namespace willfit
