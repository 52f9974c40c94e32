#include "frameworks/trainer/moves.h"

#include <algorithm>

#include "base/text.h"
#include "frameworks/torchtune/torchtune.h"

namespace willfit {
namespace {

// A command may name a component by its section alone, and a change must then do the same.
std::string component_key(const Offer& offer, const std::string& section) {
  const auto names_it = [&](const std::string& word) { return word.starts_with(section + "="); };
  const bool is_short = std::ranges::any_of(offer.reader.request.command, names_it) ||
                        std::ranges::any_of(offer.command.in_script, names_it, &Word::text);
  return is_short ? section : section + "._component_";
}

void offer_tune_batches(Offer& offer) {
  const Job& job = offer.job;
  if (!job.optimizer.steps_in_backward) return offer_micro_batch(offer);
  std::vector<Move> ladder;
  for (const int64_t rows : divisors_below(job.batch_size, job.batch_size)) {
    ladder.push_back(giving_up(move_to("batch_size", rows), Sacrifice::data,
                               "the global batch: a step inside backward cannot accumulate"));
  }
  offer.save("a smaller batch", ladder);
  offer.vary(count_of("batch_size", job.batch_size, "row", most_varied_rows));
}

void offer_tune_loss(Offer& offer) {
  if (offer.names.loss.name.empty() || offer.job.recipe.value_or(OuterLoss()).chunks > 0) return;
  offer.save(move_to(component_key(offer, "loss"), "torchtune.modules.loss.CEWithChunkedOutputLoss"));
}

void offer_tune_sharding(Offer& offer) {
  const auto* fsdp = offer.job.parallelism.as<Fsdp>();
  if (!fsdp || fsdp->version == 1) return;
  if (!fsdp->reshards) offer.save(move_to(offer.names.sharding.name, true));
  if (!fsdp->wraps_embeddings && !offer.job.architecture.tied_head && offer.has("torchtune", {0, 4})) {
    offer.save(move_to("custom_sharded_layers", Value::List{"tok_embeddings", "output"}));
  }
  if (!fsdp->offloads) offer.save(slowing(move_to("fsdp_cpu_offload", true), "The optimizer then runs on the host."));
}

void offer_tune_optimizer(Offer& offer) {
  if (!is_plain_adam(offer.job.optimizer.kind) || offer.job.parallelism.ranks > 1) return;
  const auto to = [&](const char* name, std::string what) {
    Move move = move_to(component_key(offer, "optimizer"), text("bitsandbytes.optim.{}", name));
    for (const char* key : {"optimizer.fused", "optimizer.foreach"}) {
      if (offer.settings.has(key)) move.changes.push_back({key, Value()});
    }
    return giving_up(move, Sacrifice::precision, std::move(what));
  };
  offer.save("an 8-bit optimizer", {to("AdamW8bit", "the optimizer's precision: its state has 8 bits"),
                                    noting(to("PagedAdamW8bit", "the optimizer: its state has 8 bits, and is paged"),
                                           "Paged state moves to host RAM when the card is full.")});
}

// Adapters need another recipe, which no setting names.
void offer_tune_adapters(Offer& offer, const std::string& recipe) {
  if (offer.job.lora) {
    const bool can_pack = offer.job.rounding == Rounding::none;
    offer.settings.translate("use_dora", "model.use_dora");
    offer_adapters(offer, {}, can_pack ? Value::Map{{offer.names.quantization.name, true}} : Value::Map{},
                   offer.names.lora.name);
    return;
  }
  std::string builder = offer.settings.spelling("model._component_");
  if (!recipe.starts_with("full_") || builder.empty()) return;
  builder.insert(builder.rfind('.') + 1, "lora_");
  const std::string other = "lora" + recipe.substr(recipe.find('_'));
  offer.moves.detours.push_back({text("Run {} with {}", other, builder),
                                 {{"recipe", other},
                                  {"model._component_", builder},
                                  {"model.lora_attn_modules", Value::List{"q_proj", "v_proj", "output_proj"}},
                                  {"model.apply_lora_to_mlp", true},
                                  {"optimizer_in_bwd", false}}});
}

}  // namespace

void offer_torchtune(Offer& offer) {
  offer.moves.flags = {.has_dotted_overrides = true, .removing_mark = "~"};
  const Job& job = offer.job;
  const bool is_recent = offer.has("torchtune", {0, 4});
  offer_allocator(offer);
  if (is_plain_adam(job.optimizer.kind) && job.optimizer.kind != OptimizerKind::adamw_fused &&
      job.parallelism.tensor.ranks == 1 && !offer.settings.is_on("optimizer.foreach")) {
    offer.save(move_to("optimizer.fused", true));
  }
  offer_tune_loss(offer);
  if (!offer.settings.is_on("compile"))
    offer.save(noting(move_to("compile", true), "The first step then takes minutes."));
  const Named& early_step = offer.names.step_in_backward;
  if (!early_step.name.empty() && !job.optimizer.steps_in_backward && job.accumulation == 1 && !job.clips &&
      (is_recent || job.parallelism.ranks == 1)) {
    offer.save(move_to(early_step.name, true));
  }
  offer_tune_batches(offer);
  const Move offload = slowing(move_to("enable_activation_offloading", true), "Activations then wait in host RAM.");
  offer_checkpointing(offer, is_recent && !job.teacher ? offload : Move{});
  offer_tune_sharding(offer);
  if (job.loading.dtype == DType::float32 && offer.reader.out.gpu.compute_capability >= 80) {
    offer.save(giving_up(move_to("dtype", "bf16"), Sacrifice::precision, "fp32 weights: updates are made in 16 bits"));
  }
  offer_tune_optimizer(offer);
  offer_tune_adapters(offer, tune_recipe(offer.reader, offer.command));
  offer_length(offer, offer.names.length, job.rows.tokens, 128, "rows");
}

}  // namespace willfit
