// Follows llama-graph.cpp and src/models/. Which tensors a layer has decides which ops it runs.
#include "engines/llama_graph.h"

#include <algorithm>
#include <string>

#include "engines/llama_mixers.h"

namespace willfit {
namespace {

class Builder : LlamaMixers {
 public:
  Builder(const GgmlModel& model, const GgmlRun& run, const Placement& placement)
      : LlamaMixers(model, run, placement) {}

  GgmlGraph build() {
    Id hidden = embed();
    layer_embeddings_ = layer_embeddings(hidden);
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
    Id x = mix(norm("attn_norm", residual));
    Id wanted = no_node;
    if (is_last) {
      if (run_.limits_outputs) rows_ = std::min(rows_, run_.sequences);
      wanted = graph_.add(Kind::input, 4 * rows_);
      x = fresh(floats(model_.hidden), {x, wanted});
      residual = fresh(floats(model_.hidden), {residual, wanted});
    }
    const bool norms_twice = find("ffn_norm") != nullptr;
    residual = in_place(norms_twice ? norm("post_attention_norm", x) : x, residual);
    const Id normed = norm(norms_twice ? "ffn_norm" : "post_attention_norm", residual);
    x = norm("post_ffw_norm", dense_or_sparse(residual, normed));
    return with_layer_embedding(model_.architecture == "phi3" ? in_place(residual, x) : in_place(x, residual), wanted);
  }

  // Gemma 4's small models give each layer an embedding of its own.
  Id layer_embeddings(Id hidden) {
    const GgufTensor* table = find("per_layer_token_embd");
    if (!table) return no_node;
    const Id found = fresh(floats(table->size(0)), {weight(*table), graph_.add(Kind::input, 4 * rows_)});
    const Id looked_up = in_place(graph_.view(found));
    graph_.expand(looked_up);
    enter(model_.layers.front(), placement_.layers.front());
    const Id projected = norm("per_layer_proj_norm", graph_.view(in_place(linear("per_layer_model_proj", hidden))));
    return fresh(graph_[looked_up].bytes, {graph_.view(in_place(in_place(projected, looked_up)))});
  }

  Id with_layer_embedding(Id x, Id wanted) {
    const GgufTensor* gate = find("inp_gate");
    if (!gate || layer_embeddings_ == no_node) return x;
    Id own = graph_.view(layer_embeddings_, gate->size(1) * 4 * run_.tokens());
    if (wanted != no_node) own = fresh(floats(gate->size(1)), {own, wanted});
    return in_place(x, norm("post_norm", linear("proj", in_place(in_place(multiply(*gate, x)), own))));
  }

  Id dense_or_sparse(Id residual, Id normed) {
    if (!find("ffn_down_exps") || model_.experts_chosen == 0) return feed_forward("", normed);
    if (find("pre_ffw_norm_2")) {  // Gemma 4 has both, and routes by a third norm
      const Id sparse = experts(norm("pre_ffw_norm_2", residual), in_place(residual));
      graph_.expand(sparse);
      return in_place(norm("post_ffw_norm_1", feed_forward("", normed)), norm("post_ffw_norm_2", sparse));
    }
    const Id routed = experts(normed, normed);
    if (!find("ffn_down_shexp")) return routed;
    Id shared = feed_forward("_shexp", normed);
    if (const GgufTensor* gate = find("ffn_gate_inp_shexp"))
      shared = in_place(shared, in_place(multiply(*gate, normed)));
    return in_place(routed, shared);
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

  Id experts(Id x, Id routed_by) {
    const Id shares = in_place(linear("ffn_gate_inp", routed_by));
    const Id chosen = graph_.view(fresh(graph_[shares].bytes, {shares}));
    const Id picked = graph_.view(fresh(floats(model_.experts_chosen), {graph_.view(shares), chosen}));
    const Id weights = graph_.view(in_place(picked, fresh(floats(1), {picked})));
    if (run_.code.values_before_keys) graph_.expand(weights);
    const Id results = in_place(feed_forward("_exps", graph_.view(x), chosen), weights);
    Id sum = graph_.view(results, floats(model_.hidden));
    for (int64_t i = 1; i < model_.experts_chosen; ++i) sum = in_place(sum, graph_.view(results));
    return sum;
  }

  Id layer_embeddings_ = no_node;
};

}  // namespace

GgmlGraph build_llama_graph(const GgmlModel& model, const GgmlRun& run, const Placement& placement) {
  return Builder(model, run, placement).build();
}

}  // namespace willfit
