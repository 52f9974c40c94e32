#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "frameworks/moves.h"
#include "frameworks/vllm/job.h"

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

void offer_cards(Offer& offer) {
  const Request& request = offer.reader.request;
  const std::string name = offer.name("tensor_parallel_size");
  const int64_t now = offer.settings.count(name, 1, INT32_MAX).value_or(1);
  const int64_t cards = std::ssize(resolve_hardware(request, offer.reader.sources).gpus);
  std::vector<Move> degrees;
  for (int64_t degree = 1; degree <= cards; ++degree) {
    if (degree == now || !splits_evenly(offer.job.architecture, degree)) continue;
    auto& list = degree > now ? degrees : offer.moves.repairs;
    list.insert(degree > now ? list.end() : list.begin(), move_to(name, degree));
  }
  offer.choose("more cards", degrees);
}

void offer_steps(Offer& offer) {
  const auto lower = [&](std::string_view key, std::initializer_list<int> sizes, const std::string& note) {
    const std::string name = offer.name(key);
    std::vector<Move> ladder;
    for (const int size : sizes) {
      if (size < offer.settings.number(name).value_or(INT32_MAX)) ladder.push_back(slowing(move_to(name, size), note));
    }
    offer.save(text("a lower {}", name), ladder);
  };
  if (!offer.has("vllm", {0, 8}) || offer.settings.has("enable_chunked_prefill")) {
    offer.save(move_to(offer.name("enable_chunked_prefill"), true));
  }
  lower("max_num_seqs", {128, 64, 32, 16}, "Further requests wait in the queue.");
  lower("max_num_batched_tokens", {4096, 2048, 1024, 512}, "A long prompt then takes more steps.");
  if (const std::string eager = offer.name("enforce_eager"); offer.settings.is_on(eager)) {
    offer.spend({"CUDA graphs", {{eager, {}}}});
  } else {
    offer.save(slowing(move_to(eager, true), "Without CUDA graphs, decoding is slower."));
  }
}

void offer_context(Offer& offer) {
  const std::string name = offer.name("max_model_len");
  const int64_t positions = offer.job.architecture.positions;
  const auto written = static_cast<int64_t>(parse_number(offer.settings.spelling(name)).value_or(0));
  const int64_t now = written > 0 ? written : positions;
  std::vector<Move> ladder;
  for (const int64_t length : lengths_below(now, 1024)) {
    ladder.push_back(giving_up(move_to(name, length), Sacrifice::data,
                               text("context: {} tokens, from {}", with_commas(length), with_commas(now))));
  }
  offer.save("a shorter context", ladder);
  offer.vary(length_of(name, now, positions));
  offer.moves.repairs.push_back(giving_up(move_to(name, positions), Sacrifice::data, "context past the model's own"));
}

}  // namespace

void offer_vllm(Offer& offer) {
  offer.moves.flags = {.has_dashes = true, .has_switches = true};
  offer_cards(offer);
  offer_shares(offer);
  offer_steps(offer);
  const std::string cache = offer.name("kv_cache_dtype");
  if (!offer.settings.spelling(cache).starts_with("fp8") && offer.reader.out.gpu.compute_capability >= 80) {
    offer.save(giving_up(move_to(cache, "fp8"), Sacrifice::precision, "precision: the cache has 8 bits"));
  }
  if (const std::string name = offer.name("quantization"); !offer.settings.is_on(name)) {
    offer.save(noting(giving_up(move_to(name, "bitsandbytes"), Sacrifice::parameters, "precision: weights have 4 bits"),
                      "It needs the package bitsandbytes. An AWQ or GPTQ upload of the model is faster."));
  }
  if (offer.job.architecture.vision) {
    offer.save(giving_up(move_to(offer.name("limit_mm_per_prompt.video"), 0), Sacrifice::data, "videos"));
  }
  offer_context(offer);
  const std::string requests = offer.name("max_num_seqs");
  offer.vary(count_of(requests, offer.settings.count(requests, 1, INT32_MAX).value_or(256), "request", 2048));
  const std::string tokens = offer.name("max_num_batched_tokens");
  offer.vary(length_of(tokens, offer.settings.count(tokens, 1, INT32_MAX).value_or(2048), 131072));
  offer.moves.repairs.push_back(giving_up(move_to(offer.name("dtype"), "float16"), Sacrifice::precision, "bfloat16"));
}

}  // namespace willfit
