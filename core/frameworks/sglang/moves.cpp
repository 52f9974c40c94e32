#include "frameworks/moves.h"

#include "base/text.h"
#include "frameworks/engine_moves.h"
#include "frameworks/sglang/habits.h"

namespace willfit {

void offer_sglang(Offer& offer) {
  offer.moves.flags = {.has_dashes = true, .has_switches = true};
  offer_tensor_ranks(offer, "tp_size");

  // A pool that is too small wants a larger fraction, and what lies beside it wants a smaller one.
  const std::string fraction = offer.name("mem_fraction_static");
  std::vector<Move> fractions;
  for (const double share : {0.85, 0.8, 0.9, 0.75, 0.93, 0.7, 0.6}) {
    if (offer.settings.number(fraction) != share) fractions.push_back(move_to(fraction, share));
  }
  offer.choose("another fraction", fractions);

  offer_lower(offer, "max_running_requests", {128, 32, 8}, "Further requests wait in the queue.");
  offer_lower(offer, "chunked_prefill_size", {4096, 2048, 1024, 512}, "A long prompt then takes more steps.");
  const std::string batch = text("{} cuda_graph_max_bs", sglang_graph_key(offer.reader.out.stack));
  offer_lower(offer, batch, {32, 8}, "Larger batches then decode without a graph.");
  offer_no_graphs(offer, "disable_cuda_graph");
  offer_fp8_cache(offer, "fp8_e5m2");
  offer.save("narrower weights", fp8_weights(offer));
  offer_shorter_context(offer, "context_length");

  const std::string requests = offer.name("max_running_requests");
  offer.vary(count_of(requests, offer.settings.count(requests, 1, INT32_MAX).value_or(256), "request", 4096));
  const std::string chunk = offer.name("chunked_prefill_size");
  offer.vary(
      length_of(chunk, std::max<int64_t>(offer.settings.count(chunk, -1, INT32_MAX).value_or(2048), 512), 131072));
}

}  // namespace willfit
