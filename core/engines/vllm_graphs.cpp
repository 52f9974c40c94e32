#include "engines/vllm_graphs.h"

#include <algorithm>

#include "engines/cache_layers.h"
#include "engines/rank_weights.h"

namespace willfit {
namespace {

// A graph grows with the kernels in it. docs/vllm.md has the logs behind these.
constexpr Spread with_experts{1, 1.3, 1.6};
constexpr Spread more_mib{0.1, 0.2, 0.3};  // for LoRA, and again for 4-bit weights

int64_t sizes_up_to(int64_t largest, bool thin_out) {
  if (largest < 8) return 1 + (largest >= 2 ? 1 : 0) + (largest >= 4 ? 1 : 0);
  return 3 + (thin_out && largest > 256 ? 256 / 8 + (largest - 256) / 16 : largest / 8);
}

}  // namespace

// config/vllm.py: _set_cudagraph_sizes.
int64_t count_graphs(const Vllm& options) {
  if (!options.graphs) return 0;
  const Vllm::Graphs& rule = options.habits.graphs;
  int64_t largest = std::min(rule.largest, options.step_tokens());
  if (rule.follow_sequences) largest = std::min(largest, 2 * options.max_sequences);
  const auto sizes = [&](int64_t most) { return rule.listed > 0 ? rule.listed : sizes_up_to(most, rule.thin_out); };
  const int64_t piecewise = rule.piecewise ? sizes(largest) : 0;
  const int64_t whole = rule.whole ? sizes(std::min(largest, options.max_sequences)) : 0;
  return (piecewise + whole) * (rule.twice_with_lora && options.lora_rank > 0 ? 2 : 1);
}

int64_t graph_bytes(const Vllm& options, const Architecture& model, Luck luck) {
  const int64_t graphs = count_graphs(options);
  if (graphs == 0) return 0;
  const Vllm::Graphs& rule = options.habits.graphs;
  double mib = rule.mib_for_layer.at(luck);
  if (model.experts.count > 0) mib *= with_experts.at(luck);
  if (options.tensor_parallel > 1) mib *= rule.with_peers.at(luck);
  if (options.lora_rank > 0) mib += more_mib.at(luck);
  if (options.bitsandbytes_4bit) mib += more_mib.at(luck);
  const int64_t layers = layers_on_rank(options, model) + std::ssize(draft_cache_layers(options, model));
  const auto each = static_cast<int64_t>(mib * static_cast<double>(MiB * layers));
  return from_gib(rule.fixed_gib.at(luck)) + (graphs * each);
}

}  // namespace willfit
