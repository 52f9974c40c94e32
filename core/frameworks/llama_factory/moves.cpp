#include "frameworks/trainer/moves.h"
#include "frameworks/megatron/megatron.h"

namespace willfit {

void offer_llama_factory(Offer& offer) {
  const Job& job = offer.job;
  offer.moves.flags.has_dotted_overrides = offer.command.flags.empty();  // after a config, it takes only key=value
  if (!job.trains) {
    offer.save(slowing(move_to("export_device", "cpu"), "The merge then runs on the host."));
    return;
  }
  if (job.loss.weighting == Loss::Weighting::given) {  // the v1 trainer has other names for the rest
    offer_allocator(offer);
    offer_less_data(offer);
    return;
  }
  if (job.megatron) {
    offer_megatron_degrees(offer);
    offer_megatron_recomputation(offer);
    offer_batches(offer);
    return;
  }
  offer_sharding(offer);
  offer_free_savings(offer);
  offer_attention(offer);
  if (!job.code.fuses_norm)
    offer.save(noting(move_to("enable_liger_kernel", true), "It needs the package liger-kernel."));
  offer_batches(offer);
  offer_checkpointing(offer, offer.has("llamafactory", {0, 9, 1}) ? move_to("use_unsloth_gc", true) : Move());
  if (job.offloads != Job::Offloads::nothing) offer.spend(move_to("use_unsloth_gc", false));
  if (job.loading.trained_dtype && job.parallelism.as<Replicas>() && offer.reader.out.gpu.compute_capability >= 80) {
    offer.save(giving_up({"pure_bf16", {{"pure_bf16", true}, {"bf16", {}}, {"fp16", {}}}}, Sacrifice::precision,
                         "fp32 weights: updates are made in 16 bits"));
  }
  offer_small_optimizer(offer);
  offer_adapters(offer, {{"finetuning_type", "lora"}}, {{"quantization_bit", 4}}, "lora_rank");
  offer_less_data(offer);
}

}  // namespace willfit
