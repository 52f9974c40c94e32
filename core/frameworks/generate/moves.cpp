// The moves of `model.generate`.
#include "frameworks/trainer/moves.h"
#include "base/text.h"

namespace willfit {

void offer_generation(Offer& offer) {
  const Job& job = offer.job;
  if (offer.reader.out.cards.size() > 1 && !job.parallelism.as<DeviceMap>()) {
    offer.choose("more cards", {move_to("device_map", "auto")});
  }
  offer_free_savings(offer);
  offer_attention(offer);
  std::vector<Move> ladder;
  for (int64_t size = job.batch_size / 2; size > 0; size /= 2) {
    ladder.push_back(slowing(move_to("batch_size", size), "The prompts then take several calls of generate."));
  }
  offer.save("fewer prompts at a time", ladder);
  offer.vary(count_of("batch_size", job.batch_size, "row", most_varied_rows));
  offer_half_weights(offer);
  if (can_pack_further(job)) {
    offer.save(giving_up({"4-bit weights", four_bits(offer)}, Sacrifice::precision, "precision: weights have 4 bits"));
  }
  offer_less_data(offer);
}

}  // namespace willfit
