// Follows build_attn in llama-graph.cpp, and deepseek2.cpp, gemma4.cpp and qwen35.cpp in src/models/.
#include "engines/llama_mixers.h"

#include <algorithm>

#include "base/text.h"

namespace willfit {

GgmlGraph::Id LlamaMixers::mix(Id x) {
  if (layer_->key_width > 0 && find("attn_k_b") && find("attn_v_b")) return latent_attention(x);
  if (find("ssm_conv1d") && find("attn_gate") && find("ssm_out")) return delta_net(x);
  const bool attends = layer_->key_width > 0 ? find("attn_k") || find("attn_qkv") : find("attn_q") && cache().layer;
  return attends ? attention(x) : other_mixer(x);
}

GgmlGraph::Id LlamaMixers::attention(Id x) {
  const Id fused = find("attn_q") ? no_node : linear("attn_qkv", x);
  const auto project = [&](std::string_view role, int64_t width) {
    return fused == no_node ? graph_.view(linear(role, x)) : graph_.view(fused, floats(width));
  };
  const GgufTensor* output = find("attn_output");
  const int64_t width = output ? output->size(0) : model_.hidden;
  const Id projected = project("attn_q", width);
  const bool is_gated = graph_[projected].bytes == 2 * floats(width);
  Id queries = in_place(norm("attn_q_norm", is_gated ? graph_.view(projected, floats(width)) : projected), positions_);
  if (has_word("gemma2 gemma3 phi3", model_.architecture)) queries = in_place(queries);
  queries = rotated(queries, *run_.key_type);
  if (layer_->key_width > 0) {
    const Id raw_keys = project("attn_k", layer_->key_width);
    const Id keys = in_place(norm("attn_k_norm", raw_keys), positions_);
    Id values = fused != no_node || find("attn_v") ? project("attn_v", layer_->value_width) : graph_.view(raw_keys);
    if (model_.architecture == "gemma4") values = in_place(values);
    store(queries, rotated(keys, *run_.key_type), rotated(values, *run_.value_type));
  }
  Id mixed = rotated(attend(queries, floats(width)), *run_.value_type);
  if (is_gated) mixed = in_place(mixed, in_place(fresh(floats(width), {graph_.view(projected)})));
  return linear("attn_output", mixed);
}

// The queries are taken into the latents' space, so that all heads read the one cached vector.
GgmlGraph::Id LlamaMixers::latent_attention(Id x) {
  const GgufTensor& absorber = *find("attn_k_b");
  const int64_t latent = absorber.size(1);
  const int64_t heads = absorber.size(2);
  const int64_t rotary = std::max<int64_t>(layer_->key_width - latent, 0);
  const Id whole =
      find("attn_q") ? linear("attn_q", x) : linear("attn_q_b", norm("attn_q_a_norm", linear("attn_q_a", x)));
  const Id absorbed = multiply(absorber, graph_.view(whole, floats(checked_product(heads, absorber.size(0)))));
  const Id turned = in_place(graph_.view(whole, floats(checked_product(heads, rotary))), positions_);
  const Id queries = fresh(floats(checked_product(heads, layer_->key_width)), {graph_.view(absorbed), turned});
  const Id compressed = linear("attn_kv_a_mqa", x);
  const Id values = graph_.view(norm("attn_kv_a_norm", graph_.view(compressed, floats(latent))));
  const Id keys =
      fresh(floats(layer_->key_width), {values, in_place(graph_.view(compressed, floats(rotary)), positions_)});
  store(queries, keys, values);
  Cache& own = cache();
  own.values = graph_.view(own.keys, run_.key_type->bytes(cached_elements(latent)));
  if (!run_.flash_attention) own.values = fresh(graph_[own.values].bytes, {own.values});  // transposed
  return linear("attn_output", attend(queries, floats(checked_product(heads, latent))));
}

// Gated linear attention, as one fused op.
GgmlGraph::Id LlamaMixers::delta_net(Id x) {
  const GgufTensor& kernel = *find("ssm_conv1d");
  const int64_t channels = kernel.size(1);
  const int64_t inner = find("ssm_out")->size(0);
  const int64_t taps = checked_product(channels, std::max<int64_t>(kernel.size(0) - 1, 0));
  const auto read_state = [&](int64_t width) {
    const int64_t bytes = checked_product(width, 4 * run_.sequences);
    const Id kept = add_cache(bytes);
    const Id state = fresh(bytes, {graph_.view(kept)});
    graph_.expand(state);
    return std::pair{kept, state};
  };
  graph_.expand(x);
  const auto [kept_tail, tail] = read_state(taps);
  const Id joined =
      fresh(graph_[tail].bytes + floats(channels), {graph_.view(tail), graph_.view(linear("attn_qkv", x))});
  graph_.expand(graph_.add(Kind::store, 0, {graph_.view(joined), kept_tail}));
  const auto [kept_state, state] = read_state(std::max<int64_t>(layer_->state_width - taps, 0));
  const Id convolved = in_place(batched(fresh(floats(channels), {joined, weight(kernel)})));
  const auto normed_heads = [&] {
    return fresh(floats(std::max<int64_t>(channels - inner, 0) / 2), {graph_.view(convolved)});
  };
  const Id decay = in_place(graph_.view(linear(find("ssm_ba") ? "ssm_ba" : "ssm_alpha", x)));
  const Id rate = find("ssm_ba") ? decay : in_place(graph_.view(linear("ssm_beta", x)));
  const Id result = fresh(floats(inner) + graph_[state].bytes, {normed_heads(), normed_heads(), graph_.view(convolved),
                                                                graph_.view(decay), rate, graph_.view(state)});
  graph_.expand(graph_.add(Kind::store, 0, {graph_.view(result), kept_state}));
  const Id normed = norm("ssm_norm", graph_.view(result, floats(inner)));
  const Id gated = in_place(normed, in_place(graph_.view(linear("attn_gate", x))));
  return graph_.view(linear("ssm_out", graph_.view(gated)));
}

// Stands in for any other kind: its projections, all alive at once.
GgmlGraph::Id LlamaMixers::other_mixer(Id x) {
  Id last = x;
  for (const GgufTensor& tensor : layer_->tensors) {
    const bool projects = tensor.shape.rank() == 2 && tensor.name.find(".ffn_") == std::string::npos;
    if (projects) last = fresh(graph_[last].bytes + floats(tensor.size(1)), {last, multiply(tensor, x)});
  }
  if (layer_->key_width > 0) {
    store(last, last, last);
    last = attend(last, graph_[x].bytes);
  }
  return fresh(floats(model_.hidden), {last});
}

int64_t LlamaMixers::cached_elements(int64_t width) const {
  return checked_product(width, run_.cells(model_, *layer_) * run_.streams());
}

GgmlGraph::Id LlamaMixers::add_cache(int64_t bytes) {
  return graph_.add(Kind::cache, bytes, {}, run_.offloads_cache ? backend_ : on_host);
}

GgmlGraph::Id LlamaMixers::rotated(Id x, const GgmlType& type) {
  const bool rotates = run_.code.rotates_quantized_cache && type.is_quantized();
  return rotates ? graph_.view(fresh(graph_[x].bytes, {graph_.view(x)})) : x;
}

void LlamaMixers::add_cache_inputs() {
  Cache& own = cache();
  const int64_t cells = run_.cells(model_, *layer_);
  const bool is_half = run_.flash_attention && !run_.code.casts_mask;
  own.mask = graph_.add(Kind::input, floats(cells) / (is_half ? 2 : 1));
  if (run_.flash_attention && !is_half) own.mask = fresh(floats(cells) / 2, {own.mask});
  if (!run_.code.stores_by_rows) return;
  own.key_cells = graph_.add(Kind::input, 8 * rows_);
  own.value_cells = graph_.add(Kind::input, 8 * rows_ * (run_.flash_attention ? 1 : run_.value_width(model_, *layer_)));
}

void LlamaMixers::store(Id queries, Id keys, Id values) {
  Cache& own = cache();
  if (own.mask == no_node) add_cache_inputs();
  graph_.expand(queries);
  graph_.expand(run_.code.values_before_keys ? values : keys);
  graph_.expand(run_.code.values_before_keys ? keys : values);
  const auto write = [&](Id x, Id cells, int64_t bytes) {
    const Id kept = add_cache(bytes);
    graph_.expand(graph_.add(Kind::store, 0, {x, cells, kept}));
    return graph_.view(kept);
  };
  own.layer = layer_;
  const int64_t padded = run_.value_width(model_, *layer_);
  if (padded > layer_->value_width) values = fresh(floats(padded), {values});
  own.keys = write(keys, own.key_cells, run_.key_type->bytes(cached_elements(layer_->key_width)));
  own.values = layer_->value_width == 0
                   ? own.keys
                   : write(values, own.value_cells, run_.value_type->bytes(cached_elements(layer_->value_width)));
}

GgmlGraph::Id LlamaMixers::attend(Id queries, int64_t result_bytes) {
  const Cache& own = cache();
  const GgufTensor* expander = find("attn_v_b");  // from latents to each head's values
  queries = graph_.view(queries);
  Id mixed = no_node;
  if (run_.flash_attention) {
    mixed = fresh(result_bytes, {queries, own.keys, own.values, own.mask});
    const int64_t unpacked = (run_.key_type->name == "f16" ? 0 : 2 * cached_elements(own.layer->key_width)) +
                             (run_.value_type->name == "f16" ? 0 : 2 * cached_elements(own.layer->value_width));
    (run_.code.reserves_unpacked_cache ? graph_[mixed].card_bytes : graph_[mixed].scratch) = unpacked;
  } else {
    const int64_t score_bytes = floats(checked_product(run_.cells(model_, *layer_), layer_->heads));
    mixed = fresh(result_bytes, {own.values, in_place(fresh(score_bytes, {own.keys, queries}), own.mask)});
    graph_[mixed].scratch = (score_bytes + result_bytes) / 2;
  }
  if (expander) mixed = multiply(*expander, graph_.view(mixed));
  if (expander || !run_.flash_attention) {
    const Backend backend = run_.offloads_cache || run_.flash_attention ? undecided : on_host;
    mixed = graph_.add(Kind::fresh, graph_[mixed].bytes, {graph_.view(mixed)}, backend);
  }
  graph_.expand(mixed);
  return run_.flash_attention ? graph_.view(mixed) : mixed;
}

}  // namespace willfit
