#include "frameworks/trainer/moves.h"

#include "base/text.h"
#include "engines/rank_weights.h"
#include "engines/sglang_options.h"
#include "engines/vllm_options.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/verl/verl.h"

namespace willfit {
namespace {

void offer_engine_settings(Offer& offer, const Turns& turns, const TurnEngine& engine) {
  const Job& job = offer.job;
  if (engine.sleep == TurnEngine::Sleep::never) offer.save(move_to(verl_rollout + "free_cache_engine", true));
  const int64_t cap = offer.settings.count("data.max_prompt_length", 1, INT32_MAX).value_or(512) + turns.new_tokens;
  if (engine.vllm && engine.vllm->max_model_len > cap) offer.save(move_to(verl_rollout + "max_model_len", cap));
  if (turns.hand_over.holds == HandOver::Holds::whole_model) {
    Move layered = move_to(verl_rollout + "layered_summon", true);
    layered.changes.push_back({verl_rollout + "load_format", "safetensors"});
    offer.save(layered);
  }
  offer_engine_share(offer);
  const std::string degree = verl_rollout + "tensor_model_parallel_size";
  std::vector<Move> ladder;
  for (int64_t cards = 2 * (engine.vllm ? engine.vllm->tensor_parallel : engine.sglang->tensor_parallel);
       job.parallelism.ranks_on_node % cards == 0 && splits_evenly(job.architecture, cards); cards *= 2) {
    ladder.push_back(slowing(move_to(degree, cards), "Fewer engines then generate side by side."));
  }
  offer.save("an engine over more cards", ladder);
  offer.moves.repairs.push_back(move_to(degree, 1));
}

void offer_fsdp_levers(Offer& offer, const Turns& turns, const std::string& model, const std::string& own) {
  const Job& job = offer.job;
  if (offer.has("verl", {0, 4}))
    offer.save(slowing(move_to(model + "enable_activation_offload", true), "Checkpoints then wait in host RAM."));
  std::vector<Move> ladder;
  const int64_t now = job.sequence.ranks();
  const int64_t budget = turns.actor().training.value_or(MicroBatch{}).token_budget;
  for (int64_t cards = 2 * now;
       job.rows.packed && job.parallelism.ranks_on_node % cards == 0 && job.architecture.heads % cards == 0;
       cards *= 2) {
    Move move = slowing(move_to(own + "ulysses_sequence_parallel_size", cards),
                        "Attention then exchanges heads between the cards.");
    // A budget is for each card, so it must shrink for the split to save anything.
    const int64_t least = ceil_div(job.rows.tokens + turns.new_tokens, cards);
    for (const Role& role : turns.roles) {
      if (budget <= least || (role.kind != Role::Kind::actor && role.kind != Role::Kind::reference)) continue;
      const Reading::RoleNames& names = names_of(offer.reader, role.kind);
      for (const Named& setting : {names.scoring, names.training}) {
        if (setting.name.find("token_len") != std::string::npos) move.changes.push_back({setting.name, least});
      }
    }
    ladder.push_back(move);
  }
  offer.save("rows split over cards", ladder);
}

// The roles share one layout, so a degree that the job repeats for the others changes there too.
void mirror_degrees(Offer& offer) {
  const std::string own = verl_actor + "megatron.";
  for (Dial& dial : offer.moves.savings) {
    for (Move& move : dial.moves) {
      const Value::Map given = move.changes;
      for (const Value::Entry& change : given) {
        if (!change.key.starts_with(own) || !change.key.ends_with("parallel_size")) continue;
        for (const std::string other : {"actor_rollout_ref.ref.megatron.", "critic.megatron."}) {
          const std::string key = other + change.key.substr(own.size());
          if (offer.settings.has(key)) move.changes.push_back({key, change.value});
        }
      }
    }
  }
}

}  // namespace

void offer_verl(Offer& offer) {
  offer.moves.flags = {.has_dotted_overrides = true, .adding_mark = "++"};
  const Job& job = offer.job;
  if (!job.turns) return;
  const Turns& turns = *job.turns;
  const std::string model = turns.engine ? verl_model : "model.";
  if (!job.rows.packed && !job.megatron) offer.save(move_to(model + "use_remove_padding", true));
  if (job.policy && job.policy->kind == PolicyHead::Kind::whole_logits && offer.has("verl", {0, 4})) {
    offer.save(move_to(model + "use_fused_kernels", true));
  }
  offer_turns(offer);
  if (turns.engine) offer_engine_settings(offer, turns, *turns.engine);
  if (job.megatron) {
    offer_megatron_recomputation(offer);
    offer_megatron_degrees(offer);
    mirror_degrees(offer);
  } else {
    offer_checkpointing(offer);
    offer_fsdp_levers(offer, turns, model, turns.engine ? verl_actor : "engine.");
    offer_half_weights(offer);
    if (!job.lora && offer.has("verl", {0, 4}))
      offer_adapters(offer, {{model + "lora_rank", 32}}, {}, model + "lora_rank");
  }
  offer_length(offer, offer.names.length, job.rows.tokens, job.rows.image_tokens + 128,
               turns.engine ? "prompts" : "rows");
  if (turns.engine) offer_length(offer, offer.names.completion_length, turns.new_tokens, 128, "completions");
}

}  // namespace willfit
