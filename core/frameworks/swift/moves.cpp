#include "frameworks/trainer/moves.h"
#include "base/text.h"
#include "frameworks/megatron/megatron.h"
#include "frameworks/roles.h"
#include "frameworks/sequence_split.h"
#include "frameworks/swift/swift.h"
#include "megatron/options.h"

namespace willfit {
namespace {

// A job that names one of ms-swift's own configs, or none, gets another of them.
void offer_swift_sharding(Offer& offer) {
  const Job& job = offer.job;
  const std::string now = offer.settings.spelling("deepspeed");
  if (job.parallelism.as<Fsdp>() || job.parallelism.as<DeviceMap>()) return;
  if (job.parallelism.as<Zero>() && !has_word(swift_zero_presets, now)) {
    offer_sharding(offer);
    return;
  }
  std::vector<Move> choices;
  for (const std::string name : {"zero2", "zero3", "zero2_offload", "zero3_offload"}) {
    const bool offloads = name.ends_with("offload");
    if (name == now || (offloads ? !is_plain_adam(job.optimizer.kind) : job.parallelism.ranks == 1)) continue;
    Move move = noting(move_to("deepspeed", name), now.empty() ? "It needs the package deepspeed." : "");
    if (job.parallelism.ranks == 1) move.changes.push_back({"env.NPROC_PER_NODE", 1});
    choices.push_back(offloads ? slowing(move, "The host's CPU then makes the updates.") : move);
  }
  offer.choose("sharding", choices);
  if (now.ends_with("_offload")) offer.spend(move_to("deepspeed", now.substr(0, now.find('_'))));
}

void offer_turns_with_engine(Offer& offer) {
  const auto& grpo = offer.job.grpo;
  if (!grpo) return;
  const auto* zero = offer.job.parallelism.as<Zero>();
  if (zero && zero->stage == 3 && grpo->generator != Grpo::Generator::transformers && grpo->sync_groups == 1) {
    offer.save(move_to("move_model_batches", 8));
  }
  if (!grpo->engine) return;
  if (grpo->sleep == Grpo::Sleep::never) offer.save(move_to("sleep_level", 1));
  if (!grpo->offloads_model || !grpo->offloads_optimizer) {
    offer.save(slowing({"offload while vLLM generates", {{"offload_model", true}, {"offload_optimizer", true}}},
                       "The trainer's state then goes to the host and back for each rollout."));
  }
}

void offer_teacher_savings(Offer& offer, const Grpo& grpo) {
  if (!grpo.judges.front()->megatron->waits_on_host) {
    offer.save(
        slowing(move_to("offload_teacher_model", true), "The teacher then comes from the host for each rollout."));
  }
  if (grpo.distillation && grpo.distillation->top_words == 0) {
    offer.save(giving_up(move_to("gkd_logits_topk", 64), Sacrifice::precision,
                         "precision: the student learns only the teacher's top words"));
  }
}

void offer_swift_megatron(Offer& offer) {
  const megatron::Options& options = *offer.job.megatron;
  offer_turns_with_engine(offer);
  if (offer.job.grpo && offer.job.grpo->engine) offer_engine_share(offer);
  if (offer.job.grpo && !offer.job.grpo->judges.empty()) offer_teacher_savings(offer, *offer.job.grpo);
  const Value::Entry aware{"use_precision_aware_optimizer", true};
  offer_megatron(offer, {"gradients in bfloat16", {aware, {"main_grads_dtype", "bf16"}}});
  for (Dial& dial : offer.moves.luxuries) {  // with no setting, ms-swift still recomputes attention
    if (dial.name == "no recomputation") dial.name = dial.moves.front().label = "selective recomputation";
  }
  if (options.adapters) return;
  if (options.update.offloaded_share < 1) {
    offer.save(
        slowing({"optimizer offload", {aware, {"optimizer_cpu_offload", true}, {"optimizer_offload_fraction", 1}}},
                "The host's CPU then makes the updates."));
  }
  offer.save(giving_up({"LoRA", {{offer.names.lora.name, "lora"}}}, Sacrifice::parameters,
                       "full fine-tuning: only LoRA adapters train"));
}

}  // namespace

void offer_swift(Offer& offer) {
  const Job& job = offer.job;
  if (job.megatron) {
    offer_swift_megatron(offer);
    return;
  }
  if (const auto cards = std::ssize(offer.reader.out.cards); job.parallelism.ranks == 1 && cards > 1) {
    offer.moves.repairs.push_back({"one process for each card", {{"env.NPROC_PER_NODE", int64_t{cards}}}});
  }
  offer_swift_sharding(offer);
  offer_free_savings(offer);
  offer_attention(offer);
  offer.moves.repairs.push_back(move_to(offer.names.attention.name, "flash_attn"));
  const bool distills = job.grpo && job.grpo->distillation;
  if (!job.code.fuses_norm && !job.parallelism.as<DeviceMap>() && !distills) {
    offer.save(noting(move_to("use_liger_kernel", true), "It needs the package liger-kernel."));
  }
  offer_turns_with_engine(offer);
  offer_batches(offer);
  offer_checkpointing(offer);
  if (offer.has("ms-swift", {3, 5})) offer_sequence_split(offer, "sequence_parallel_size");
  offer_half_weights(offer);
  offer_small_optimizer(offer);
  offer_adapters(offer, {{offer.names.lora.name, "lora"}}, {{"quant_method", "bnb"}, {"quant_bits", 4}}, "lora_rank");
  offer_less_data(offer);
}

}  // namespace willfit
