#include "frameworks/engine_moves.h"

#include "base/text.h"
#include "engines/rank_weights.h"

namespace willfit {

void offer_tensor_ranks(Offer& offer, std::string_view key) {
  const Request& request = offer.reader.request;
  const std::string name = offer.name(key);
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

void offer_lower(Offer& offer, std::string_view keys, std::initializer_list<int> sizes, const std::string& note) {
  const std::string name = offer.name(keys);
  const double now = parse_number(offer.settings.spelling(name)).value_or(0);
  std::vector<Move> ladder;
  for (const int size : sizes) {
    if (now <= 0 || size < now) ladder.push_back(slowing(move_to(name, size), note));
  }
  offer.save(text("a lower {}", name), ladder);
}

void offer_no_graphs(Offer& offer, std::string_view key) {
  if (const std::string name = offer.name(key); offer.settings.is_on(name)) {
    offer.spend({"CUDA graphs", {{name, {}}}});
  } else {
    offer.save(slowing(move_to(name, true), "Without CUDA graphs, decoding is slower."));
  }
}

void offer_fp8_cache(Offer& offer, const std::string& value) {
  const std::string name = offer.name("kv_cache_dtype");
  if (offer.settings.spelling(name).starts_with("fp8") || offer.reader.out.gpu.compute_capability < 80) return;
  offer.save(giving_up(move_to(name, value), Sacrifice::precision, "precision: the cache has 8 bits"));
}

void offer_shorter_context(Offer& offer, std::string_view key) {
  const std::string name = offer.name(key);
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

std::vector<Move> fp8_weights(const Offer& offer) {
  const std::string name = offer.name("quantization");
  if (offer.settings.is_on(name) || offer.job.architecture.packing || offer.reader.out.gpu.compute_capability < 80)
    return {};
  return {giving_up(move_to(name, "fp8"), Sacrifice::precision, "precision: weights have 8 bits")};
}

}  // namespace willfit
