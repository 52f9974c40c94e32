// The moves of TRL's trainers, of VLM-R1's fork, and of a script that runs Trainer.
#include "frameworks/trainer/moves.h"
#include "base/text.h"

namespace willfit {
namespace {

void offer_liger(Offer& offer) {
  const Job& job = offer.job;
  const Move liger = noting(move_to("use_liger_kernel", true), "It needs the package liger-kernel.");
  if (!job.code.fuses_norm && offer.has("transformers", {4, 45})) offer.save(liger);
  // Until 0.25, these losses have a switch of their own.
  const bool is_dpo = job.preference && job.preference->kind == Preference::Kind::pairs &&
                      job.preference->reference != Preference::Reference::none;
  const bool has_switch = (job.grpo && offer.has("trl", {0, 17})) || (is_dpo && offer.has("trl", {0, 19}));
  if (offer.reader.out.framework == "trl" && has_switch && !offer.has("trl", {0, 25})) {
    offer.save(noting(move_to("use_liger_loss", true), liger.note));
  }
}

void offer_trl(Offer& offer) {
  const Job& job = offer.job;
  const bool is_trl = offer.reader.out.framework == "trl";
  const bool is_sft = is_trl && !job.preference && !job.grpo;
  if (is_sft && job.loss.kind == Loss::Kind::whole_logits && offer.has("trl", {1, 7})) {
    offer.save(move_to("loss_type", "chunked_nll"));
  }
  if (job.preference && job.has_second_model() && !job.preference->precomputes_reference) {
    offer.save(move_to("precompute_ref_log_probs", true));
  }
  offer_batches(offer);
  const bool can_offload = is_sft && offer.has("trl", {0, 18});
  offer_checkpointing(offer, can_offload ? move_to("activation_offloading", true) : Move());
  if (can_offload && job.offloads != Job::Offloads::nothing) offer.spend(move_to("activation_offloading", false));
}

// PPOTrainer has a loop of its own, without checkpointing, Liger or SFT's losses.
void offer_ppo(Offer& offer) {
  offer_sharding(offer);
  offer_allocator(offer);
  offer_attention(offer);
  offer_batches(offer);
  offer_half_weights(offer);
  offer_small_optimizer(offer);
  Value::Map lora{{offer.names.lora.name, true}};
  if (offer.job.architecture.lora_targets.empty()) lora.push_back({offer.names.lora_targets.name, "all-linear"});
  offer_adapters(offer, lora, {}, offer.name("lora_r"));
  offer_length(offer, offer.names.completion_length, offer.job.new_tokens(), 32, "completions");
}

}  // namespace

void offer_trainer(Offer& offer) {
  const Job& job = offer.job;
  if (job.turns && job.turns->is_one_trainer) {
    offer_ppo(offer);
    return;
  }
  offer_sharding(offer);
  offer_free_savings(offer);
  offer_attention(offer);
  offer_liger(offer);
  offer_trl(offer);
  offer_half_weights(offer);
  offer_small_optimizer(offer);
  Value::Map lora{{offer.names.lora.name, true}};
  if (job.architecture.lora_targets.empty()) lora.push_back({offer.names.lora_targets.name, "all-linear"});
  offer_adapters(offer, lora, four_bits(offer), offer.name("lora_r lora_rank"));
  offer_less_data(offer);
  if (const std::string call = "prepare_model_for_kbit_training"; offer.settings.is_on(call)) {
    offer.moves.detours.push_back({text("Leave out the call of {}", call), {{call, false}}});
  }
  if (job.evaluation && job.evaluation->keeps == Evaluation::Keeps::logits) {
    offer.moves.detours.push_back({"Give the trainer a preprocess_logits_for_metrics that keeps only token ids",
                                   {{"preprocess_logits_for_metrics", true}}});
  }
}

}  // namespace willfit
