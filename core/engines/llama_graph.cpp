// Follows llama-graph.cpp and src/models/. Which tensors a layer has decides which ops it runs.
#include "engines/llama_graph.h"

#include <algorithm>
#include <string>

#include "base/text.h"

namespace willfit {
namespace {

using Id = GgmlGraph::Id;
using Kind = GgmlGraph::Kind;
constexpr int64_t least_rows_to_offload = 32;

class Builder {
 public:
  Builder(const GgmlModel& model, const GgmlRun& run, const Placement& placement)
      : model_(model), run_(run), placement_(placement), rows_(run.tokens()) {}

  GgmlGraph build() {
    Id hidden = embed();
    positions_ = graph_.add(Kind::input, 4 * rows_);
    for (size_t i = 0; i < model_.layers.size(); ++i) {
      enter(model_.layers[i], placement_.layers[i]);
      hidden = decoder_layer(hidden, i + 1 == model_.layers.size());
      graph_.expand(hidden);
    }
    enter(model_.head, placement_.layers.back());
    const Id logits = linear(layer_->find("output.weight") ? "output" : "token_embd", norm("output_norm", hidden));
    graph_[logits].scratch = 0;  // a real step asks for few rows of them
    graph_.expand(logits);
    return graph_;
  }

 private:
  // Each kind of cache, whole or windowed, has inputs of its own.
  struct CacheInputs {
    Id mask = no_node;
    Id key_cells = no_node;
    Id value_cells = no_node;
  };

  void enter(const GgmlLayer& layer, Backend backend) {
    layer_ = &layer;
    backend_ = backend;
  }
  int64_t floats(int64_t width) const { return checked_product(width, 4 * rows_); }
  Id fresh(int64_t bytes, std::initializer_list<Id> sources) { return graph_.add(Kind::fresh, bytes, sources); }
  Id in_place(Id first, Id second = no_node) {
    return graph_.add(Kind::in_place, graph_[first].bytes, {first, second});
  }
  const GgufTensor* find(std::string_view role) const { return layer_->find(std::string(role) + ".weight"); }

  Id weight(const GgufTensor& tensor) {
    return graph_.add(Kind::weight, bytes_on(0, tensor), {}, placement_.of(tensor, backend_));
  }
  Id batched(Id id) {
    graph_[id].is_batched = rows_ >= least_rows_to_offload;
    return id;
  }
  Id biased(std::string_view role, Id x) {
    const GgufTensor* bias = layer_->find(std::string(role) + ".bias");
    return bias ? batched(in_place(x, weight(*bias))) : x;
  }

  Id norm(std::string_view role, Id x) {
    const GgufTensor* scale = find(role);
    if (!scale) return x;
    x = in_place(x);
    if (layer_ != &model_.head && placement_.offloaded() == std::ssize(placement_.layers)) graph_[x].backend = backend_;
    return biased(role, batched(in_place(x, weight(*scale))));
  }

  Id multiply(const GgufTensor& matrix, Id x, Id experts = no_node) {
    const int64_t results = floats(matrix.size(1) * (experts == no_node ? 1 : model_.experts_chosen));
    const Id y = batched(fresh(results, {weight(matrix), x, experts}));
    // CUDA's kernels want their input in 8 bits, and cuBLAS wants everything in 16.
    const bool is_packed = matrix.type->is_quantized();
    graph_[y].scratch = is_packed && !run_.code.unpacks_weights
                            ? graph_[x].bytes / 4 * 36 / 32
                            : (graph_[x].bytes + results) / 2 + (is_packed ? 2 * matrix.size(0) * matrix.size(1) : 0);
    return y;
  }
  Id linear(std::string_view role, Id x, Id experts = no_node) {
    const GgufTensor* matrix = find(role);
    return matrix ? biased(role, multiply(*matrix, x, experts)) : x;
  }

  Id embed() {
    enter(model_.input, on_host);
    const Id tokens = graph_.add(Kind::input, 4 * rows_);
    Id hidden = fresh(floats(model_.hidden), {weight(*find("token_embd")), tokens});
    graph_.expand(hidden);
    if (run_.code.takes_embeddings) graph_.expand(graph_.view(graph_.add(Kind::input, floats(model_.hidden)), 0));
    if (model_.architecture.starts_with("gemma")) hidden = in_place(hidden);
    return hidden;
  }

  Id decoder_layer(Id residual, bool is_last) {
    Id x = norm("attn_norm", residual);
    x = layer_->key_width > 0 && (find("attn_k") || find("attn_qkv")) ? attention(x) : other_mixer(x);
    if (is_last) {
      if (run_.limits_outputs) rows_ = std::min(rows_, run_.sequences);
      const Id wanted = graph_.add(Kind::input, 4 * rows_);
      x = fresh(floats(model_.hidden), {x, wanted});
      residual = fresh(floats(model_.hidden), {residual, wanted});
    }
    const bool norms_twice = find("ffn_norm") != nullptr;
    residual = in_place(norms_twice ? norm("post_attention_norm", x) : x, residual);
    const Id normed = norm(norms_twice ? "ffn_norm" : "post_attention_norm", residual);
    const bool has_experts = find("ffn_down_exps") && model_.experts_chosen > 0;
    x = has_experts ? experts(normed) : feed_forward("", normed);
    if (find("ffn_down_shexp")) x = in_place(x, feed_forward("_shexp", normed));
    x = norm("post_ffw_norm", x);
    return model_.architecture == "phi3" ? in_place(residual, x) : in_place(x, residual);
  }

  // Stands in for recurrent and latent layers: their projections, all alive at once.
  Id other_mixer(Id x) {
    Id last = x;
    for (const GgufTensor& tensor : layer_->tensors) {
      const bool projects = tensor.shape.rank() == 2 && tensor.name.find(".ffn_") == std::string::npos;
      if (projects) last = fresh(graph_[last].bytes + floats(tensor.size(1)), {last, multiply(tensor, x)});
    }
    if (layer_->key_width > 0) last = attend(last, last, last, graph_[x].bytes);
    return fresh(floats(model_.hidden), {last});
  }

  Id rotated(Id x, const GgmlType& type) {
    const bool rotates = run_.code.rotates_quantized_cache && type.is_quantized();
    return rotates ? graph_.view(fresh(graph_[x].bytes, {graph_.view(x)})) : x;
  }

  Id attention(Id x) {
    const bool is_fused = !find("attn_k");
    const Id fused = is_fused ? linear("attn_qkv", x) : no_node;
    const auto project = [&](std::string_view role, int64_t width) {
      return is_fused ? graph_.view(fused, floats(width)) : graph_.view(linear(role, x));
    };
    const GgufTensor* output = find("attn_output");
    const int64_t width = output ? output->size(0) : model_.hidden;
    Id queries = in_place(norm("attn_q_norm", project("attn_q", width)), positions_);
    if (has_word("gemma2 gemma3 phi3", model_.architecture)) queries = in_place(queries);
    const Id keys = in_place(norm("attn_k_norm", project("attn_k", layer_->key_width)), positions_);
    const Id values = project("attn_v", layer_->value_width);
    const Id mixed = attend(rotated(queries, *run_.key_type), rotated(keys, *run_.key_type),
                            rotated(values, *run_.value_type), floats(width));
    return linear("attn_output", rotated(mixed, *run_.value_type));
  }

  const CacheInputs& cache_inputs(int64_t cells) {
    CacheInputs& inputs = layer_->has_window ? window_inputs_ : whole_inputs_;
    if (inputs.mask != no_node) return inputs;
    const bool is_half = run_.flash_attention && !run_.code.casts_mask;
    inputs.mask = graph_.add(Kind::input, floats(cells) / (is_half ? 2 : 1));
    if (run_.flash_attention && !is_half) inputs.mask = fresh(floats(cells) / 2, {inputs.mask});
    if (run_.code.stores_by_rows) {
      inputs.key_cells = graph_.add(Kind::input, 8 * rows_);
      inputs.value_cells = graph_.add(Kind::input, 8 * rows_ * (run_.flash_attention ? 1 : layer_->value_width));
    }
    return inputs;
  }

  // Gives a view of the whole cache.
  Id store(Id x, Id cells, int64_t bytes) {
    const Id cache = graph_.add(Kind::cache, bytes, {}, run_.offloads_cache ? backend_ : on_host);
    graph_.expand(graph_.add(Kind::store, 0, {x, cells, cache}));
    return graph_.view(cache);
  }

  Id attend(Id queries, Id keys, Id values, int64_t result_bytes) {
    const int64_t cells = run_.cells(model_, *layer_);
    const CacheInputs& inputs = cache_inputs(cells);
    graph_.expand(queries);
    graph_.expand(run_.code.values_before_keys ? values : keys);
    graph_.expand(run_.code.values_before_keys ? keys : values);
    const int64_t key_elements = checked_product(layer_->key_width, cells * run_.streams());
    const int64_t value_elements = checked_product(layer_->value_width, cells * run_.streams());
    keys = store(keys, inputs.key_cells, run_.key_type->bytes(key_elements));
    values = store(values, inputs.value_cells, run_.value_type->bytes(value_elements));
    queries = graph_.view(queries);
    if (run_.flash_attention) {
      const Id mixed = fresh(result_bytes, {queries, keys, values, inputs.mask});
      const int64_t unpacked = (run_.key_type->name == "f16" ? 0 : 2 * key_elements) +
                               (run_.value_type->name == "f16" ? 0 : 2 * value_elements);
      (run_.code.reserves_unpacked_cache ? graph_[mixed].card_bytes : graph_[mixed].scratch) = unpacked;
      graph_.expand(mixed);
      return graph_.view(mixed);
    }
    const Id scores = in_place(fresh(floats(checked_product(cells, layer_->heads)), {keys, queries}), inputs.mask);
    const Id weighted = fresh(result_bytes, {values, scores});
    graph_[weighted].scratch = (graph_[scores].bytes + result_bytes) / 2;
    const Id mixed =
        graph_.add(Kind::fresh, result_bytes, {graph_.view(weighted)}, run_.offloads_cache ? undecided : on_host);
    graph_.expand(mixed);
    return mixed;
  }

  Id feed_forward(const std::string& kind, Id x, Id experts = no_node) {
    const GgufTensor* down = find("ffn_down" + kind);
    if (!down) return x;
    const Id up = linear(find("ffn_up" + kind) ? "ffn_up" + kind : "ffn_gate_up" + kind, x, experts);
    const int64_t bytes = floats(down->size(0) * (experts == no_node ? 1 : model_.experts_chosen));
    Id gated = no_node;
    if (find("ffn_gate" + kind)) {
      const Id gate = linear("ffn_gate" + kind, x, experts);
      gated = run_.code.fuses_gate ? fresh(bytes, {gate, up}) : in_place(in_place(gate), up);
    } else if (graph_[up].bytes == bytes) {
      gated = in_place(up);
    } else if (run_.code.fuses_gate) {
      gated = fresh(bytes, {up});
    } else {
      const Id gate = in_place(fresh(bytes, {graph_.view(up)}));
      gated = in_place(gate, fresh(bytes, {graph_.view(up)}));
    }
    return linear("ffn_down" + kind, gated, experts);
  }

  Id experts(Id x) {
    const Id shares = in_place(linear("ffn_gate_inp", x));
    const Id chosen = graph_.view(fresh(graph_[shares].bytes, {shares}));
    const Id picked = graph_.view(fresh(floats(model_.experts_chosen), {graph_.view(shares), chosen}));
    const Id weights = graph_.view(in_place(picked, fresh(floats(1), {picked})));
    if (run_.code.values_before_keys) graph_.expand(weights);
    const Id results = in_place(feed_forward("_exps", graph_.view(x), chosen), weights);
    Id sum = graph_.view(results, floats(model_.hidden));
    for (int64_t i = 1; i < model_.experts_chosen; ++i) sum = in_place(sum, graph_.view(results));
    return sum;
  }

  const GgmlModel& model_;
  const GgmlRun& run_;
  const Placement& placement_;
  int64_t rows_;
  GgmlGraph graph_;
  const GgmlLayer* layer_ = nullptr;
  Backend backend_ = on_host;
  Id positions_ = no_node;
  CacheInputs whole_inputs_;
  CacheInputs window_inputs_;
};

}  // namespace

GgmlGraph build_llama_graph(const GgmlModel& model, const GgmlRun& run, const Placement& placement) {
  return Builder(model, run, placement).build();
}

}  // namespace willfit
