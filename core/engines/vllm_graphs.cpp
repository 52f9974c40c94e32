#include "engines/vllm_graphs.h"

#include <algorithm>

#include "engines/vllm_cache.h"

namespace willfit {
namespace {

// A graph grows with the kernels in it. docs/vllm.md has the logs behind these factors.
constexpr Spread with_experts{1, 1.3, 1.6};
constexpr Spread with_lora{1, 1.5, 1.5};
constexpr Spread with_4bit{1, 1.5, 1.5};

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
  const int64_t piecewise = rule.piecewise ? sizes_up_to(largest, rule.thin_out) : 0;
  const int64_t whole = rule.whole ? sizes_up_to(std::min(largest, options.max_sequences), rule.thin_out) : 0;
  return (piecewise + whole) * (rule.twice_with_lora && options.lora_rank > 0 ? 2 : 1);
}

int64_t graph_bytes(const Vllm& options, const Architecture& model) {
  const int64_t graphs = count_graphs(options);
  if (graphs == 0) return 0;
  const Vllm::Graphs& rule = options.habits.graphs;
  double each = rule.mib_for_layer.at(options.luck) * static_cast<double>(MiB * layers_on_rank(options, model));
  if (model.experts.count > 0) each *= with_experts.at(options.luck);
  if (options.tensor_parallel > 1) each *= rule.with_peers.at(options.luck);
  if (options.lora_rank > 0) each *= with_lora.at(options.luck);
  if (options.bitsandbytes_4bit) each *= with_4bit.at(options.luck);
  return from_gib(rule.fixed_gib.at(options.luck)) + graphs * static_cast<int64_t>(each);
}

}  // namespace willfit
