#include "engines/sglang_pools.h"

#include <algorithm>

#include "base/bytes.h"

namespace willfit {

SglangPools::SglangPools(const Sglang& options, const Architecture& model)
    : options_(options), layers_(cache_layers(options, model)) {
  has_full_layers_ =
      std::ranges::any_of(layers_, [](const CacheLayer& layer) { return !layer.is_recurrent() && layer.window == 0; });
  const auto count = [&](const CacheLayer& layer) {
    state_bytes_ += layer.convolution_bytes + layer.state_bytes;
    token_bytes_ += static_cast<double>(layer.entry_bytes) / static_cast<double>(layer.compression) *
                    (has_own_pool(layer) ? options.window_ratio : 1);
    if (has_own_pool(layer)) window_ = std::max(window_, layer.window);
  };
  std::ranges::for_each(layers_, count);
  for (CacheLayer layer : draft_cache_layers(options, model)) {
    layer.window = 0;
    layers_.push_back(layer);
    if (options.habits.counts_draft) count(layer);
  }
}

bool SglangPools::has_own_pool(const CacheLayer& layer) const {
  return layer.window > 0 && has_full_layers_ && options_.habits.separates_windows;
}

// kv_cache_configurator.py: _handle_max_mamba_cache.
void SglangPools::size_states(Sizes& sizes, int64_t bytes) const {
  const Sglang::Habits& habits = options_.habits;
  const int64_t guesses = options_.draft.tokens;
  int64_t requests = options_.most_requests.value_or(0);
  auto slot = static_cast<double>(state_bytes_);
  if (habits.guesses_share_states) {
    slot *= 1 + (static_cast<double>(guesses) / static_cast<double>(habits.states_for_request));
  } else {
    bytes -= checked_product(guesses * requests, state_bytes_);
  }
  const double part = std::max(static_cast<double>(bytes), 0.0) * options_.state_ratio / (1 + options_.state_ratio);
  const int64_t spare = habits.guesses_share_states ? 1 : 0;
  sizes.states = options_.state_slots.value_or(std::max<int64_t>(static_cast<int64_t>(part / slot) - spare, 0));
  if (habits.guesses_share_states) requests = std::min(requests, sizes.states / habits.states_for_request) + spare;
  sizes.guessed_states = guesses * requests;
}

SglangPools::Sizes SglangPools::divide(int64_t bytes) const {
  constexpr int64_t fewest_requests = 2048;
  constexpr int64_t most_requests = 4096;
  Sizes sizes;
  if (state_bytes_ > 0) {
    size_states(sizes, bytes);
    bytes -= checked_product(sizes.states + 1 + sizes.guessed_states, state_bytes_);
  }
  const auto in_pages = [&](double tokens) {
    return static_cast<int64_t>(std::max(tokens, 0.0)) / options_.page_tokens * options_.page_tokens;
  };
  sizes.tokens = in_pages(std::min(static_cast<double>(bytes) / std::max(token_bytes_, 1.0),
                                   static_cast<double>(options_.most_tokens.value_or(largest_size >> 10))));
  if (window_ > 0) sizes.window_tokens = in_pages(static_cast<double>(sizes.tokens) * options_.window_ratio);
  sizes.most_requests = options_.most_requests.value_or(
      std::clamp(sizes.tokens * 512 / options_.context_tokens, fewest_requests, most_requests));
  if (state_bytes_ > 0) {
    sizes.most_requests = std::min(sizes.most_requests, sizes.states / options_.habits.states_for_request);
  }
  return sizes;
}

// memory_pool.py: a layer's keys and its values are a tensor each, with one page to spare.
std::vector<int64_t> SglangPools::tensor_bytes(const Sizes& sizes) const {
  std::vector<int64_t> tensors;
  if (sizes.tokens == 0) return tensors;
  for (const CacheLayer& layer : layers_) {
    if (layer.is_recurrent()) continue;
    const int64_t tokens = (has_own_pool(layer) ? sizes.window_tokens : sizes.tokens) + options_.page_tokens;
    tensors.insert(tensors.end(), 2, checked_product(ceil_div(tokens, layer.compression), layer.entry_bytes / 2));
  }
  if (state_bytes_ > 0) tensors.push_back(checked_product(sizes.states + 1 + sizes.guessed_states, state_bytes_));
  return tensors;
}

int64_t SglangPools::requests_held(const Sizes& sizes, int64_t tokens) const {
  int64_t count = sizes.tokens / round_up(tokens, options_.page_tokens);
  if (window_ > 0) {
    const bool takes_prompt = sizes.window_tokens >= std::min(tokens, window_ + options_.step_tokens);
    count = takes_prompt ? std::min(count, sizes.window_tokens / std::min(tokens, window_)) : 0;
  }
  return state_bytes_ > 0 ? std::min(count, sizes.states / options_.habits.states_for_request) : count;
}

int64_t SglangPools::bytes_for(int64_t tokens) const {
  int64_t too_few = 0;
  int64_t enough = GiB * 1024 * 1024;
  while (enough - too_few > 1) {
    const int64_t middle = too_few + ((enough - too_few) / 2);
    (requests_held(divide(middle), tokens) > 0 ? enough : too_few) = middle;
  }
  return enough;
}

}  // namespace willfit
