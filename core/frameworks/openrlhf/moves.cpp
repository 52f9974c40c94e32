#include "frameworks/trainer/moves.h"

#include "frameworks/openrlhf/openrlhf.h"

namespace willfit {

// Its switches take no value, so a move only ever turns one on.
void offer_openrlhf(Offer& offer) {
  offer.moves.flags = {.has_switches = true, .has_dotted_flags = true};
  const Job& job = offer.job;
  const bool generates = job.new_tokens() > 0;
  const TurnEngine* engine = job.turns && job.turns->engine ? &*job.turns->engine : nullptr;
  if (!engine) offer_allocator(offer);
  if (engine && engine->sleep == TurnEngine::Sleep::never) offer.save(move_to(offer.name("vllm.enable_sleep"), true));
  offer_turns(offer);
  if (!job.turns) {
    std::vector<Move> ladder;
    for (const int64_t pairs : divisors_below(job.batch_size, job.batch_size))
      ladder.push_back(move_to(offer.names.batch_size.name, pairs));
    offer.save("a smaller micro batch", ladder);
    offer.vary(count_of(offer.names.batch_size.name, job.batch_size, "pair", most_varied_rows));
  }
  offer_engine_share(offer);
  if (job.checkpointing == Checkpointing::off) offer.save(move_to(offer.names.checkpointing.name, true));
  const Zero& zero = *job.parallelism.as<Zero>();
  if (zero.stage < 3 && job.parallelism.ranks > 1 && !job.loading.quantization)
    offer.save(move_to(offer.names.sharding.name, 3));
  if (!zero.offloads_optimizer)
    offer.save(slowing(move_to(offer.name("ds.adam_offload"), true), "Adam then runs on the host, in its RAM."));
  if (!generates && !job.lora) {
    offer_adapters(offer, {{offer.names.lora.name, 16}},
                   zero.stage < 3 ? Value::Map{{offer.names.quantization.name, true}} : Value::Map{},
                   offer.names.lora.name);
  }
  const bool caps_apart = !offer.names.completion_length.name.empty();
  offer_length(offer, offer.names.length, job.rows.tokens + (caps_apart ? 0 : job.new_tokens()), 128,
               caps_apart ? "prompts" : "rows");
  offer_length(offer, offer.names.completion_length, job.new_tokens(), 128, "completions");
}

}  // namespace willfit
