#include "engines/vllm_cache.h"

#include <algorithm>

namespace willfit {

VllmCache::VllmCache(const Vllm& options, const Architecture& model)
    : options_(options),
      window_(model.window),
      width_(key_heads_on_rank(options, model) * model.head_width),
      group_size_(layers_on_rank(options, model)) {
  if (options.habits.runner == Vllm::Runner::v0 || window_ == 0) return;
  const int64_t windowed = ceil_div(std::ranges::count(model.window_in_layer, true), options.pipeline_parallel);
  const int64_t full = group_size_ - windowed;
  if (windowed == 0 || (full > 0 && !options.habits.groups_window_layers)) return;
  // A group is as large as the rarer kind, unless the two are nearly equal. The last of each kind is padded.
  const int64_t fewer = std::min(full, windowed);
  const int64_t more = std::max(full, windowed);
  group_size_ = fewer == 0 || 2 * more < 3 * fewer ? more : fewer;
  full_groups_ = ceil_div(full, group_size_);
  window_groups_ = ceil_div(windowed, group_size_);
}

Layout VllmCache::layout(int64_t blocks) const {
  return {{2, blocks, options_.block_tokens, width_}, options_.fp8_cache ? DType::uint8 : options_.dtype};
}

// kv_cache_interface.py: max_memory_usage_bytes. A window lags by one step's tokens, and may straddle a block.
int64_t VllmCache::blocks_for(int64_t tokens) const {
  const int64_t in_window = std::min(window_ - 1 + options_.step_tokens(), tokens);
  return full_groups_ * ceil_div(tokens, options_.block_tokens) +
         window_groups_ * (ceil_div(in_window, options_.block_tokens) + 1);
}

int64_t VllmCache::printed_tokens(int64_t blocks) const {
  if (options_.habits.prints_request_tokens) {
    return checked_product(blocks, options_.max_model_len) / blocks_for(options_.max_model_len);
  }
  return blocks / (full_groups_ + window_groups_) * options_.block_tokens;
}

}  // namespace willfit
