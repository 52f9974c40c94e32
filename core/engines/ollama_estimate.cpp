#include "engines/ollama_estimate.h"

#include <algorithm>

namespace willfit {
namespace {

struct GraphGuess {
  int64_t whole = 0;  // with all layers on one card
  int64_t partial = 0;
};

int64_t cache_guess(const GgmlModel& model, const GgmlLayer& layer, const GgmlRun& run) {
  const bool is_windowed = layer.has_window && model.architecture != "gemma2";
  const int64_t cells = is_windowed ? run.sequences * model.window + run.tokens() : run.context;
  const int64_t half_bytes = run.key_type->name == "q4_0" ? 1 : run.key_type->name == "q8_0" ? 2 : 4;
  return checked_product(cells, layer.key_width + layer.value_width) * half_bytes / 2;
}

// Flash attention makes no difference to it.
GraphGuess graph_guess(const GgmlModel& model, const GgmlRun& run) {
  const GgmlLayer& layer = model.layers.front();
  const int64_t batch = run.tokens();
  const int64_t context = run.context;
  const int64_t hidden = model.hidden;
  const int64_t head = layer.key_width / layer.key_heads;
  const int64_t scores = checked_product(4 * batch, checked_product(context, 1 + layer.heads));
  const int64_t logits = 4 * batch * (hidden + model.vocabulary);
  const int64_t with_head = logits + hidden * model.vocabulary * 105 / 128;
  if (model.architecture == "llama") {
    const int64_t keys = checked_product(4 * context, layer.key_width);
    GraphGuess guess{
        std::max(scores + 4 * batch * (1 + 4 * hidden), logits),
        4 * batch * hidden + std::max(scores + 4 * batch * (1 + hidden + std::max<int64_t>(hidden - context, 0)) +
                                          hidden * hidden * 9 / 16 + keys,
                                      with_head)};
    if (const GgufTensor* gate = layer.find("ffn_gate_exps.weight")) {
      guess.partial = std::max(3 * gate->bytes() + 4 * batch * (2 * gate->size(1) + hidden + context + layer.key_width),
                               scores + keys + 4 * batch * (1024 + layer.key_width - context));
    }
    return guess;
  }
  if (model.architecture.starts_with("gemma")) {
    const int64_t states = scores + 8 * batch * (1 + hidden + head * layer.heads);
    return {std::max(logits, states),
            std::max(with_head, states + 32 * head * context + hidden * head * layer.heads * 9 / 16)};
  }
  if (model.architecture == "qwen2") {
    const int64_t states = scores + 4 * batch * (1 + 2 * hidden);
    return {std::max(logits, states), std::max(with_head, states + 4 * hidden * (1 + context))};
  }
  int64_t cache = 0;
  for (const GgmlLayer& each : model.layers) cache = checked_sum(cache, cache_guess(model, each, run));
  const int64_t guess = checked_product(layer.heads / layer.key_heads, cache) / 6;
  return {guess, guess};
}

}  // namespace

Placement place_by_formula(const GgmlModel& model, const GgmlRun& run, const std::vector<int64_t>& budgets) {
  const auto size_of = [&](const GgmlLayer& layer) { return layer.bytes() + cache_guess(model, layer, run); };
  const GraphGuess graph = graph_guess(model, run);
  const int64_t kept = size_of(model.layers.front()) + std::max(graph.partial, budgets.size() > 1 ? 0 : graph.whole);
  std::vector<int64_t> room = budgets;
  for (int64_t& bytes : room) bytes -= kept;
  room.front() -= model.projector_bytes;

  // The cards take layers in turn, for as long as they have room. Only their counts are kept.
  std::vector<int64_t> counts(room.size());
  const auto deal = [&](size_t turn, int64_t bytes) {
    for (size_t tried = 0; tried < room.size(); ++tried) {
      const size_t card = (turn + tried) % room.size();
      if (room[card] <= bytes) continue;
      room[card] -= bytes;
      ++counts[card];
      return;
    }
  };
  for (size_t i = model.layers.size(); i-- > 0;) deal(i, size_of(model.layers[i]));
  deal(model.layers.size(), model.head.bytes());

  Placement placement{.cards = static_cast<int>(room.size())};
  for (Backend card = 0; card < placement.cards; ++card)
    placement.layers.insert(placement.layers.end(), counts[card], card);
  if (placement.layers.size() <= model.layers.size()) {
    placement.layers.insert(placement.layers.begin(), model.layers.size() - placement.layers.size(), on_host);
    placement.layers.push_back(on_host);
  }
  return placement;
}

int64_t rough_size(const GgmlModel& model, int64_t context) {
  const GgmlLayer& layer = model.layers.front();
  const int64_t token = checked_product(4 * std::ssize(model.layers), layer.key_heads * (model.hidden / layer.heads));
  return model.file_bytes + checked_product(token, context);
}

}  // namespace willfit
