#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "frameworks/engine_moves.h"

namespace willfit {
namespace {

// A pool that is too small wants a larger share, and what lies outside the share wants a smaller one.
void offer_shares(Offer& offer) {
  const std::string name = offer.name("gpu_memory_utilization");
  const double now = offer.settings.number(name).value_or(0.9);
  const Gpu& gpu = offer.reader.out.gpu;
  const auto free = static_cast<double>(gpu.capacity - gpu.in_use - from_gib(gpu.context.high));
  const auto all_free = static_cast<int>(std::floor(100 * free / static_cast<double>(gpu.capacity)));
  std::vector<int> percents{95, 97, 90, 85, 80, 70};
  if (gpu.in_use > 0) percents.insert(percents.end(), {all_free - 2, all_free - 7});
  std::vector<Move> shares;
  for (const int percent : percents) {
    if (percent > 0 && percent <= all_free && percent != std::lround(100 * now)) {
      shares.push_back(move_to(name, percent / 100.0));
    }
  }
  offer.choose("another share", shares);
}

void offer_steps(Offer& offer) {
  if (!offer.has("vllm", {0, 8}) || offer.settings.has("enable_chunked_prefill")) {
    offer.save(move_to(offer.name("enable_chunked_prefill"), true));
  }
  offer_lower(offer, "max_num_seqs", {128, 64, 32, 16}, "Further requests wait in the queue.");
  offer_lower(offer, "max_num_batched_tokens", {4096, 2048, 1024, 512}, "A long prompt then takes more steps.");
  offer_no_graphs(offer, "enforce_eager");
}

}  // namespace

void offer_vllm(Offer& offer) {
  offer.moves.flags = {.has_dashes = true, .has_switches = true};
  offer_tensor_ranks(offer, "tensor_parallel_size");
  offer_shares(offer);
  offer_steps(offer);
  offer_fp8_cache(offer, "fp8");
  if (const std::string name = offer.name("quantization");
      !offer.settings.is_on(name) && !offer.job.architecture.packing) {
    std::vector<Move> ladder = fp8_weights(offer);
    ladder.push_back(
        noting(giving_up(move_to(name, "bitsandbytes"), Sacrifice::parameters, "precision: weights have 4 bits"),
               "It needs the package bitsandbytes. An AWQ or GPTQ upload of the model is faster."));
    offer.save("narrower weights", ladder);
  }
  if (offer.job.architecture.vision) {
    const Move no_videos = giving_up(move_to(offer.name("limit_mm_per_prompt.video"), 0), Sacrifice::data, "videos");
    Move only_text =
        giving_up(move_to(offer.name("limit_mm_per_prompt.image"), 0), Sacrifice::data, "images and videos");
    only_text.changes.push_back(no_videos.changes.front());
    offer.save("fewer kinds of input", {no_videos, only_text});
  }
  offer_shorter_context(offer, "max_model_len");
  const std::string requests = offer.name("max_num_seqs");
  offer.vary(count_of(requests, offer.settings.count(requests, 1, INT32_MAX).value_or(256), "request", 2048));
  const std::string tokens = offer.name("max_num_batched_tokens");
  offer.vary(length_of(tokens, offer.settings.count(tokens, 1, INT32_MAX).value_or(2048), 131072));
  offer.moves.repairs.push_back(giving_up(move_to(offer.name("dtype"), "float16"), Sacrifice::precision, "bfloat16"));
}

}  // namespace willfit
