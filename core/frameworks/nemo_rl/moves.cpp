#include "frameworks/trainer/moves.h"

#include "engines/rank_weights.h"
#include "engines/vllm_options.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/nemo_rl/nemo_rl.h"

namespace willfit {
namespace {

void offer_wider_engine(Offer& offer, const Vllm& engine) {
  const Job& job = offer.job;
  std::vector<Move> ladder;
  for (int64_t cards = 2 * engine.tensor_parallel;
       job.parallelism.ranks_on_node % cards == 0 && splits_evenly(job.architecture, cards); cards *= 2) {
    ladder.push_back(slowing(move_to(nemo_rl_generation + "vllm_cfg.tensor_parallel_size", cards),
                             "Fewer engines then generate side by side."));
  }
  offer.save("an engine over more cards", ladder);
}

// Megatron's workers assert that chunks come with logits in 16 bits.
void offer_chunked_log_probs(Offer& offer, const TokenScores& scores) {
  if (scores.chunk_tokens > 0 || scores.gathers_only || offer.job.architecture.scores > 0) return;
  Move move = move_to("policy.logprob_chunk_size", 1024);
  move.changes.push_back({"policy.megatron_cfg.defer_fp32_logits", true});
  offer.save(move);
}

}  // namespace

void offer_nemo_rl(Offer& offer) {
  offer.moves.flags = {.has_dotted_overrides = true, .adding_mark = "++"};
  const Job& job = offer.job;
  if (job.megatron) offer_chunked_log_probs(offer, job.megatron->token_scores);
  offer_turns(offer);
  offer_engine_share(offer);
  if (job.turns && job.turns->engine && job.turns->engine->vllm) offer_wider_engine(offer, *job.turns->engine->vllm);
  if (!offer.reader.out.asks_for_checkpointing) offer.save(move_to(offer.names.checkpointing.name, true));
  if (job.megatron) {
    offer_megatron_degrees(offer);
  } else if (!job.parallelism.as<Fsdp>()->offloads) {
    offer.save(slowing(move_to("policy.dtensor_cfg.cpu_offload", true), "Weights and Adam then lie on the host."));
  }
  const std::string lora = job.megatron ? "policy.megatron_cfg.peft." : "policy.dtensor_cfg.lora_cfg.";
  if (!job.lora && job.architecture.scores == 0) offer_adapters(offer, {{lora + "enabled", true}}, {}, lora + "dim");
  offer_length(offer, offer.names.length, job.rows.tokens + job.new_tokens(), 256, "rows");
}

}  // namespace willfit
