// DeepSeek-V4, whose residual is several streams that each block reads from and mixes back into.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/blocks/compressed_attention.h"
#include "models/blocks/decoder.h"
#include "models/blocks/mixture.h"
#include "models/blocks/positions.h"
#include "models/families.h"
#include "models/families/deepseek.h"
#include "tensor/op.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

struct V4Shapes {
  CompressedShapes attention;
  int64_t streams = 0;
  int64_t sinkhorn_rounds = 0;
  std::vector<bool> routes_by_token;  // from a table of token ids, in each layer
};

// Divides [rows, tokens, n, n] by the sums of its rows and columns in turn. One tensor stands for what the steps save.
Tensor sinkhorn(const Tensor& x, int64_t rounds) {
  Op op("sinkhorn", x);
  if (op.node()) op.save(op.empty({{2 * rounds - 1, x.elements() + x.elements() / x.size(-1)}, x.dtype()}));
  return op.finish(op.like(x), [](Backward& step) { step.make(0); });
}

// Gives the weights by which streams are read, and for a layer those by which they are written and mixed.
class StreamWeights : public Module {
 public:
  StreamWeights(const Blueprint& plan, int64_t streams, bool only_reads)
      : count_(only_reads ? streams : (2 + streams) * streams),
        matrix_(add_parameter(plan.runtime, only_reads ? "hc_fn" : "fn",
                              {{count_, streams * plan.model.hidden}, DType::float32}, Parameter::Kind::matrix)),
        base_(add_parameter(plan.runtime, only_reads ? "hc_base" : "base", {{count_}, DType::float32},
                            Parameter::Kind::vector)),
        scale_(add_parameter(plan.runtime, only_reads ? "hc_scale" : "scale", {{only_reads ? 1 : 3}, DType::float32},
                             Parameter::Kind::vector)) {}

 protected:
  Tensor forward(const Tensor& streams, Pass& /*pass*/) override {
    Tensor y = to(reshape(streams, {streams.size(0), streams.size(1), matrix_.size(1)}), DType::float32);
    y = scaled_to_unit_rms(y);
    y = linear(y, to(matrix_, DType::float32), {});
    y = mul(y, slice(scale_, 0, 1));
    return sigmoid(add(y, base_));
  }

 private:
  int64_t count_;
  const Tensor& matrix_;
  const Tensor& base_;
  const Tensor& scale_;
};

Tensor for_each_stream(const Tensor& weights) {
  return reshape(weights, {weights.size(0), weights.size(1), weights.size(2), 1});
}

// From [rows, tokens, streams, hidden] to one vector for each token.
Tensor read_streams(const Tensor& streams, const Tensor& weights) {
  Tensor y = mul(for_each_stream(add_scalar(weights)), streams);
  y = sum(y, 2);
  return reshape(to(y, streams.dtype()), {streams.size(0), streams.size(1), streams.size(3)});
}

class StreamLayer : public DecoderLayer {
 public:
  StreamLayer(const Blueprint& plan, int layer, const V4Shapes& shapes)
      : rounds_(shapes.sinkhorn_rounds),
        attention_(add_child("self_attn", compressed_attention(plan, layer, shapes.attention))),
        mlp_(add_child("mlp", mixture(plan, shapes.routes_by_token[layer]))),
        attention_norm_(add_child("input_layernorm", float_norm(plan, plan.model.hidden))),
        mlp_norm_(add_child("post_attention_layernorm", float_norm(plan, plan.model.hidden))),
        attention_weights_(add_child("attn_hc", std::make_unique<StreamWeights>(plan, shapes.streams, false))),
        mlp_weights_(add_child("ffn_hc", std::make_unique<StreamWeights>(plan, shapes.streams, false))) {}

 protected:
  Tensor forward(const Tensor& streams, Pass& pass) override {
    const Tensor attended = through(attention_weights_, attention_norm_, attention_, streams, pass);
    const Tensor scores = std::move(pass.scores);
    return through(mlp_weights_, mlp_norm_, mlp_, attended, pass);
  }

 private:
  static Slot mixture(const Blueprint& plan, bool routes_by_token) {
    return mixture_of_experts(plan,
                              {.router = {.scores = Routing::Scores::root_of_softplus, .has_table = routes_by_token},
                               .experts = {.gate = ExpertParts::Gate::clamped},
                               .shared = clamped_gated_mlp(plan, plan.model.experts.shared)});
  }

  Tensor through(const Slot& weigher, const Slot& norm, const Slot& block, const Tensor& streams, Pass& pass) const {
    const int64_t count = streams.size(2);
    const Split weights((*weigher)(streams, pass));
    const Tensor reading = weights.take(count);
    const Tensor writing = mul_scalar(weights.take(count));
    const Tensor mixing = sinkhorn(reshape(weights.take(count * count), streams.shape().with(3, count)), rounds_);
    Tensor y = read_streams(streams, reading);
    y = (*norm)(y, pass);
    y = (*block)(y, pass);
    const Tensor written = mul(for_each_stream(to(writing, streams.dtype())), reshape(y, streams.shape().with(2, 1)));
    return add(written, matmul(to(mixing, streams.dtype()), streams));
  }

  int64_t rounds_;
  Slot& attention_;
  Slot& mlp_;
  Slot& attention_norm_;
  Slot& mlp_norm_;
  Slot& attention_weights_;
  Slot& mlp_weights_;
};

class StreamBody : public Module {
 public:
  StreamBody(const Blueprint& plan, const V4Shapes& shapes)
      : plan_(plan),
        streams_(shapes.streams),
        embedding_(add_child("embed_tokens", std::make_unique<Embedding>(plan, plan.model.vocabulary))),
        layers_(add_child(
            "layers", stack_of_layers(plan, [&](int i) { return std::make_unique<StreamLayer>(plan, i, shapes); }))),
        norm_(add_child("norm", float_norm(plan, plan.model.hidden))),
        last_weights_(add_child("hc_head", std::make_unique<StreamWeights>(plan, streams_, true))) {}

 protected:
  Tensor forward(const Tensor& ids, Pass& outer) override {
    Pass pass = outer;
    pass.batch.has_own_positions = true;  // they are counted from the mask
    const Tensor embedded = (*embedding_)(ids, pass);
    make_masks(plan_, embedded, pass);
    const Shape one_stream{ids.size(0), ids.size(1), 1, plan_.model.hidden};
    Tensor x = contiguous(expand(reshape(embedded, one_stream), one_stream.with(2, streams_)));
    make_rotation(plan_, embedded, pass.batch, pass.full);
    make_rotation(plan_, embedded, pass.batch, pass.windowed);
    for (const Child& layer : layers_->children) {
      pass.hand_back(x);
      x = (*layer.slot)(x, pass);
    }
    x = (*norm_)(read_streams(x, (*last_weights_)(x, pass)), pass);
    pass.hand_back(x);
    return x;
  }

 private:
  const Blueprint& plan_;
  int64_t streams_;
  Slot& embedding_;
  Slot& layers_;
  Slot& norm_;
  Slot& last_weights_;
};

constexpr std::array<std::string_view, 3> v4_layer_kinds{"sliding_attention", "compressed_sparse_attention",
                                                         "heavily_compressed_attention"};

// The published configs give each layer's kind as its usual rate: 0, 4 or 128.
std::vector<std::string> read_v4_layer_kinds(const ModelConfig& config, int64_t layers) {
  auto kinds = read_layer_kinds(config, "layer_types", layers,
                                "sliding_attention compressed_sparse_attention heavily_compressed_attention");
  const Value::List rates = config.list("compress_ratios");
  for (auto i = std::ssize(kinds); i < layers; ++i) {
    const int64_t usual = i >= 2 && i % 2 == 1 ? 4 : 128;
    const int64_t* rate = rates.empty() ? &usual : i < std::ssize(rates) ? rates[i].get<int64_t>() : nullptr;
    if (!rate || (*rate != 0 && *rate != 4 && *rate != 128)) {
      throw BadInput(text("compress_ratios needs 0, 4 or 128 for layer {}", i), config.where("compress_ratios"));
    }
    kinds.emplace_back(v4_layer_kinds[*rate == 0 ? 0 : *rate == 4 ? 1 : 2]);
  }
  return kinds;
}

void read_v4_mixers(const ModelConfig& config, Architecture& model, int64_t index_width) {
  model.window = config.size("sliding_window", 128);
  model.window_in_layer.assign(model.layers, true);
  const ModelConfig rates = config.section("compress_rates");
  for (const std::string& kind : read_v4_layer_kinds(config, model.layers)) {
    const bool is_sparse = kind == v4_layer_kinds[1];
    model.mixers.push_back(
        {.kind = Mixer::Kind::latent,
         .heads = 1,
         .width = model.head_width,
         .window = model.window,
         .index_width = is_sparse ? index_width : 0,
         .compression = kind == v4_layer_kinds[0] ? 1 : rates.size(kind, is_sparse ? 4 : 128, 1 << 16, 2)});
  }
}

}  // namespace

Architecture read_deepseek_v4(const ModelConfig& config) {
  Architecture model = read_llama_keys(
      config,
      {.vocabulary = 129280, .layers = 43, .heads = 64, .key_heads = 1, .head_width = 512, .positions = 1 << 20});
  read_deepseek_experts(config, model, {.chosen = 6, .dense_layers = 0});
  model.intermediate = model.experts.shared = model.experts.intermediate;
  model.experts.come_before_router = false;
  model.experts.has_balancing_loss = true;
  model.experts.returns_router_logits = config.flag("output_router_logits", false);
  model.mlp_bias = config.flag("mlp_bias", false);
  read_rotary_share(config, model, 0.125);
  model.rotary_width = config.size("qk_rope_head_dim", model.rotary_width, model.head_width);

  V4Shapes shapes{.attention = {.query_rank = config.size("q_lora_rank", 1024),
                                .output_groups = config.size("o_groups", 8, model.heads),
                                .output_rank = config.size("o_lora_rank", 1024),
                                .indexer = read_indexer(config, model, {.heads = 64, .width = 128, .picked = 512})},
                  .streams = config.size("hc_mult", 4, 64),
                  .sinkhorn_rounds = config.size("hc_sinkhorn_iters", 20, 1024)};
  if (model.heads * model.head_width % shapes.attention.output_groups != 0) {
    throw BadInput("o_groups must divide the width of all heads", config.where("o_groups"));
  }
  read_v4_mixers(config, model, shapes.attention.indexer.width);
  const auto routers = read_layer_kinds(config, "mlp_layer_types", model.layers, "hash_moe moe");
  const int64_t hashed = config.size("num_hash_layers", 3, most_layers, 0);
  for (int64_t i = 0; i < model.layers; ++i) {
    shapes.routes_by_token.push_back(routers.empty() ? i < hashed : routers[i] == "hash_moe");
  }
  model.build_body = [shapes](const Blueprint& plan) { return std::make_unique<StreamBody>(plan, shapes); };
  return model;
}

}  // namespace willfit
