// The towers of transformers' modeling_gemma4.py. The one for sound is only loaded.
#include "base/error.h"
#include "models/blocks/decoder.h"
#include "models/blocks/gemma4_attention.h"
#include "models/blocks/mlp.h"
#include "models/blocks/positions.h"
#include "models/blocks/vision.h"
#include "models/towers/towers.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

// Gemma4ClippableLinear
class Clippable : public Module {
 public:
  Clippable(Slot linear, bool clips) : clips_(clips), linear_(add_child("linear", std::move(linear))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override {
    if (!clips_) return (*linear_)(x, pass);
    Tensor y = clamp(x);
    y = (*linear_)(y, pass);
    return clamp(y);
  }

 private:
  bool clips_;
  Slot& linear_;
};

struct Gemma4TowerKeys {
  int64_t places = 0;  // along each side
  bool clips = false;
  bool standardizes = false;
};

// It takes one entry from each of two tables, for a patch's row and its column.
class PatchEmbedder : public Module {
 public:
  PatchEmbedder(const Blueprint& plan, int64_t patch_width, int64_t places)
      : plan_(plan),
        tables_(add_parameter(plan.runtime, "position_embedding_table", {{2 * places, plan.model.hidden}, plan.dtype},
                              Parameter::Kind::matrix)),
        projection_(add_child("input_proj", make_linear(plan, patch_width, plan.model.hidden))) {}

 protected:
  Tensor forward(const Tensor& pixels, Pass& pass) override {
    Tensor centred = mul_scalar(add_scalar(pixels));
    if (const DType dtype = parameters_of(*projection_).front()->tensor.dtype(); is_half(dtype)) {
      centred = to(centred, dtype);
    }
    const Tensor patches = (*projection_)(centred, pass);
    Tensor places = plan_.code.finds_places_by_one_hot ? by_one_hot(pixels.shape()) : by_index(pixels.shape());
    places = masked_fill(places, plan_.runtime.empty({pixels.shape().with(2, 1), DType::boolean}, "padding"));
    return add(patches, places);
  }

 private:
  Tensor by_index(const Shape& pixels) const {
    const Tensor indexes = plan_.runtime.empty({{pixels[0], pixels[1]}, DType::int64}, "position indexes");
    const Tensor across = embedding(slice(tables_, 0, tables_.size(0) / 2), indexes);
    const Tensor down = embedding(slice(tables_, 0, tables_.size(0) / 2), indexes);
    return add(across, down);
  }

  Tensor by_one_hot(const Shape& pixels) const {
    const int64_t places = tables_.size(0) / 2;
    Tensor one_hot = plan_.runtime.empty({{pixels[0], pixels[1], 2, places}, DType::int64}, "one_hot");
    one_hot = to(transpose(one_hot, 1, 2), tables_.dtype());
    const Shape each{1, 2, places, tables_.size(1)};
    const Tensor both = matmul(one_hot, expand(reshape(tables_, each), each.with(0, pixels[0])));
    return reshape(sum(both, 1), pixels.with(2, tables_.size(1)));
  }

  const Blueprint& plan_;
  const Tensor& tables_;
  Slot& projection_;
};

class Gemma4Tower : public Tower {
 public:
  Gemma4Tower(const Blueprint& outer, const Gemma4TowerKeys& keys)
      : Tower(outer, false),
        standardizes_(keys.standardizes),
        embedder_(
            add_child("patch_embedder", std::make_unique<PatchEmbedder>(plan, vision.patch_width(), keys.places))),
        layers_(add_child("encoder.layers", stack_of_layers(plan, [this](int) { return layer(); }))) {
    shapes.rotary_width /= 2;
    for_each_slot(*layers_, [&](std::string_view, Slot& slot) {
      if (dynamic_cast<Linear*>(slot.get())) slot = std::make_unique<Clippable>(std::move(slot), keys.clips);
    });
  }

 protected:
  Tensor forward(const Tensor& pixels, Pass& outer) override {
    const Tensor embedded = (*embedder_)(pixels, outer);
    const Tensor encoded = encode(embedded, outer);
    Tensor x = pool(encoded);
    const int64_t tokens = pixels.size(0) * outer.batch.image_tokens;
    x = index_rows(reshape(x, {x.size(0) * x.size(1), x.size(2)}),
                   plan.runtime.empty({{tokens, 2}, DType::int64}, "token indexes"));
    if (standardizes_) x = mul_scalar(add_scalar(x));
    x = to(x, embedded.dtype());
    if (outer.tower_outputs) outer.tower_outputs->push_back(x);
    return x;
  }

 private:
  Slot layer() const {
    return decoder_layer(plan, {.attention = gemma4_attention(plan, 0, {.rotates_halves = true}),
                                .mlp = gated_mlp(plan, vision.intermediate),
                                .norm = Norm::Kind::rms_in_float,
                                .norm_names = {"input_layernorm", "pre_feedforward_layernorm"},
                                .output_norm_names = {"post_attention_layernorm", "post_feedforward_layernorm"}});
  }

  // Nearly every image leaves some patches as padding.
  Tensor encode(const Tensor& embedded, const Pass& outer) const {
    const Shape& shape = embedded.shape();
    Pass pass = inner_pass(outer);
    pass.batch.padded = true;
    make_masks(plan, embedded, pass);
    const Layout rotation({shape[0], 1, shape[1], shapes.head_width}, embedded.dtype());
    pass.full.cos = plan.runtime.empty(rotation, "cos");
    pass.full.sin = plan.runtime.empty(rotation, "sin");
    return (*layers_)(embedded, pass);
  }

  // The mean over each token's patches, as a product with their one-hot matrix.
  Tensor pool(const Tensor& x) const {
    const Tensor masked = masked_fill(x, plan.runtime.empty({x.shape().with(2, 1), DType::boolean}, "padding"));
    Tensor weights = plan.runtime.empty({x.shape().with(2, vision.tokens), DType::int64}, "one_hot");
    weights = to(weights, DType::float32);
    weights = mul_scalar(weights);
    Tensor y = matmul(transpose(weights, 1, 2), to(masked, DType::float32));
    y = to(y, x.dtype());
    return mul_scalar(to(y, DType::float32));
  }

  bool standardizes_;
  Slot& embedder_;
  Slot& layers_;
};

// Gemma4MultimodalEmbedder
class Gemma4Projector : public Module {
 public:
  Gemma4Projector(const Blueprint& plan, int64_t width)
      : projection_(add_child("embedding_projection", make_linear(plan, width, plan.model.hidden))),
        norm_(add_child("embedding_pre_projection_norm",
                        std::make_unique<Norm>(plan, Norm::Kind::rms_unweighted, width))) {}

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override { return (*projection_)((*norm_)(x, pass), pass); }

 private:
  Slot& projection_;
  Slot& norm_;
};

struct AudioShapes {
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kernel = 0;
  int64_t out = 0;
  std::array<int64_t, 2> channels{128, 32};
};

// It holds its weights, and hands on what it is given.
class AudioLayer : public DecoderLayer {
 public:
  AudioLayer(const Blueprint& plan, const AudioShapes& audio) {
    const int64_t hidden = audio.hidden;
    const auto add_linear = [&](const std::string& name, int64_t in, int64_t out) {
      add_child(name + ".linear", make_linear(plan, in, out));
    };
    const auto add_norm = [&](const std::string& name) {
      add_child(name, std::make_unique<Norm>(plan, Norm::Kind::rms_in_float, hidden));
    };
    for (const std::string block : {"feed_forward1.", "feed_forward2."}) {
      add_linear(block + "ffw_layer_1", hidden, 4 * hidden);
      add_linear(block + "ffw_layer_2", 4 * hidden, hidden);
      add_norm(block + "pre_layer_norm");
      add_norm(block + "post_layer_norm");
    }
    add_parameter(plan.runtime, "self_attn.per_dim_scale", {{hidden / audio.heads}, plan.dtype},
                  Parameter::Kind::vector);
    for (const std::string name : {"q_proj", "k_proj", "v_proj", "post"})
      add_linear("self_attn." + name, hidden, hidden);
    add_child("self_attn.relative_k_proj", make_linear(plan, hidden, hidden));
    add_linear("lconv1d.linear_start", hidden, 2 * hidden);
    add_linear("lconv1d.linear_end", hidden, hidden);
    add_child("lconv1d.depthwise_conv1d", make_linear(plan, audio.kernel, hidden, false, Linear::Form::convolution));
    for (const char* name :
         {"lconv1d.pre_layer_norm", "lconv1d.conv_norm", "norm_pre_attn", "norm_post_attn", "norm_out"})
      add_norm(name);
  }

 protected:
  Tensor forward(const Tensor& x, Pass& /*pass*/) override { return x; }
};

class AudioTower : public ModuleList {
 public:
  AudioTower(const Blueprint& plan, const AudioShapes& audio) {
    constexpr int64_t taps = 9;
    const std::string front = "subsample_conv_projection.";
    for (size_t i = 0; i < 2; ++i) {
      const std::string layer = front + "layer" + std::to_string(i);
      const int64_t in = i == 0 ? 1 : audio.channels[0];
      add_child(layer + ".conv", make_linear(plan, taps * in, audio.channels[i], false, Linear::Form::convolution));
      add_child(layer + ".norm", std::make_unique<Norm>(plan, Norm::Kind::rms, audio.channels[i]));
    }
    add_child(front + "input_proj_linear", make_linear(plan, audio.channels[0] / 4 * audio.channels[1], audio.hidden));
    for (int64_t i = 0; i < audio.layers; ++i)
      add_child("layers." + std::to_string(i), std::make_unique<AudioLayer>(plan, audio));
    add_child("output_proj", make_linear(plan, audio.hidden, audio.out, true));
  }
};

std::vector<Architecture::Vision::Part> read_audio_parts(const ModelConfig& config) {
  AudioShapes audio{.hidden = config.size("hidden_size", 1024),
                    .layers = config.size("num_hidden_layers", 12, most_layers),
                    .heads = config.size("num_attention_heads", 8),
                    .kernel = config.size("conv_kernel_size", 5, 4096),
                    .out = config.size("output_proj_dims", 1536)};
  const Value::List channels = config.list("subsampling_conv_channels");
  for (size_t i = 0; i < std::min(channels.size(), audio.channels.size()); ++i) {
    const auto* count = channels[i].get<int64_t>();
    if (!count || *count < 4 || *count > 1 << 16) {
      throw BadInput("subsampling_conv_channels must be whole numbers from 4 to 65,536",
                     config.where("subsampling_conv_channels"));
    }
    audio.channels[i] = *count;
  }
  return {{"model.audio_tower", build<AudioTower>(audio)}, {"model.embed_audio", build<Gemma4Projector>(audio.out)}};
}

}  // namespace

Architecture::Vision read_gemma4_tower(const ModelConfig& config) {
  const ModelConfig tower = config.section("vision_config");
  const Gemma4TowerKeys keys{.places = tower.size("position_embedding_size", 10240),
                             .clips = tower.flag("use_clipped_linears", false),
                             .standardizes = tower.flag("standardize", false)};
  const int64_t hidden = tower.size("hidden_size", 768);
  const int64_t heads = tower.size("num_attention_heads", 12);
  if (hidden % (4 * heads) != 0) {
    throw BadInput("the model's shapes disagree: the tower's heads must have a width that 4 divides",
                   tower.where("num_attention_heads"));
  }
  const int64_t merge = tower.size("pooling_kernel_size", 3, 64);
  const int64_t tokens = config.size("vision_soft_tokens_per_image", 280, 1 << 16);
  Architecture::Vision vision{
      .hidden = hidden,
      .intermediate = tower.size("intermediate_size", 3072),
      .layers = tower.size("num_hidden_layers", 16, most_layers),
      .heads = heads,
      .patch = tower.size("patch_size", 16, 4096),
      .activation = tower.activation("hidden_activation", "gelu_pytorch_tanh"),
      .has_gated_mlp = true,
      .sizing = Architecture::Vision::Sizing::padded,
      .patches = tokens * merge * merge,
      .tokens = tokens,
      .merge = merge,
      .tokens_see_each_other = config.section("text_config").word("use_bidirectional_attention", "") == "vision",
      .parts = {{"model.vision_tower", build<Gemma4Tower>(keys)},
                {"model.embed_vision", build<Gemma4Projector>(hidden)}}};
  if (config.has("audio_config")) vision.idle_parts = read_audio_parts(config.section("audio_config"));
  return vision;
}

}  // namespace willfit
