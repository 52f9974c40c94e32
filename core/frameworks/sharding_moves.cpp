// The moves of ZeRO and FSDP.
#include "base/text.h"
#include "frameworks/trainer/moves.h"

namespace willfit {
namespace {

constexpr int64_t small_bucket = 50'000'000;
constexpr std::string_view offload_note = "The host's CPU then makes the updates.";

// Where Accelerate's few settings stand in for DeepSpeed's file, this is their name.
std::string zero_name(const Offer& offer, std::string_view key) {
  return offer.name(text("deepspeed.zero_optimization.{}", key));
}

struct ZeroLayout {
  int stage = 2;
  bool offloads_optimizer = false;
  bool offloads_parameters = false;
};

std::string label_of(ZeroLayout layout) {
  std::string_view offload;
  if (layout.offloads_parameters) offload = " with offload";
  if (layout.offloads_optimizer)
    offload = layout.offloads_parameters ? " with all offloaded" : " with optimizer offload";
  return text("ZeRO-{}{}", layout.stage, offload);
}

Move to_zero(const Offer& offer, ZeroLayout to) {
  const Zero* now = offer.job.parallelism.as<Zero>();
  Move move{.label = label_of(to)};
  if (!now || now->stage != to.stage) move.changes.push_back({zero_name(offer, "stage"), to.stage});
  const auto place = [&](std::string_view what, bool wanted, bool is_so) {
    if (wanted != is_so) {
      move.changes.push_back({zero_name(offer, text("offload_{}.device", what)), wanted ? "cpu" : "none"});
    }
  };
  place("optimizer", to.offloads_optimizer, now && now->offloads_optimizer);
  place("param", to.offloads_parameters, now && now->offloads_parameters);
  if (to.offloads_optimizer && !(now && now->offloads_optimizer)) move.note = offload_note;
  // The roofline has the traffic of offload, and not the CPU's work or the waits for each layer.
  move.slows = !move.note.empty() || (to.offloads_parameters && !(now && now->offloads_parameters));
  // Without this, stage 3 saves shards and no model.
  const bool saving_is_chosen = now && (now->stage == 3 || now->gathers_to_save);
  if (to.stage == 3 && !saving_is_chosen) {
    move.changes.push_back({zero_name(offer, "stage3_gather_16bit_weights_on_model_save"), true});
  }
  // DeepSpeed casts the weights to fp32 unless Trainer asks for 16 bits.
  if (!offer.job.mixed_dtype() && is_half(offer.job.loading.dtype)) {
    move.changes.push_back({offer.job.loading.dtype == DType::bfloat16 ? "bf16" : "fp16", true});
  }
  return move;
}

// Offload puts DeepSpeed's own Adam in the optimizer's place.
bool may_offload_optimizer(const Job& job) { return is_plain_adam(job.optimizer.kind); }

std::vector<Move> zero_layouts(const Offer& offer) {
  const Job& job = offer.job;
  const Zero* now = job.parallelism.as<Zero>();
  const bool offloads = may_offload_optimizer(job);
  std::vector<ZeroLayout> layouts;
  if (job.parallelism.ranks > 1) layouts = {{2}, {3}};
  if (offloads) layouts.push_back({2, true});
  if (offloads && job.parallelism.ranks > 1) layouts.push_back({3, true});
  layouts.push_back({3, offloads, true});
  std::vector<Move> moves;
  // Full fine-tuning would lose DeepSpeed's fp32 weights.
  if (now && job.lora && offer.names.sharding.name == "deepspeed") {
    moves.push_back({.label = "no DeepSpeed", .changes = {{"deepspeed", {}}}});
  }
  for (const ZeroLayout& layout : layouts) {
    Move move = to_zero(offer, layout);
    if (!now) move.note = std::string(trim(text("It needs the package deepspeed. {}", move.note)));
    if (!move.changes.empty()) moves.push_back(std::move(move));
  }
  return moves;
}

void offer_buckets(Offer& offer) {
  const Zero* now = offer.job.parallelism.as<Zero>();
  // Accelerate's few settings have none of these.
  if (!zero_name(offer, "stage").starts_with("deepspeed.")) return;
  const auto cap = [&](std::string_view names, int64_t Zero::* size, std::string label) {
    const std::string key =
        offer.name(text("deepspeed.zero_optimization.{}", join(split(names, " "), " deepspeed.zero_optimization.")));
    if ((now ? *now : Zero()).*size > 2 * small_bucket) offer.save({std::move(label), {{key, small_bucket}}});
  };
  cap("reduce_bucket_size", &Zero::reduce_bucket, "smaller buckets");
  cap("sub_group_size", &Zero::sub_group, "a smaller sub_group_size");
  cap("stage3_max_reuse_distance max_reuse_distance", &Zero::max_reuse_distance, "less reuse of gathered weights");
}

// In the spelling of the place that holds the job's other FSDP settings.
std::string fsdp_name(const Offer& offer, std::string_view key) {
  const std::string in_accelerate = text("accelerate.fsdp_config.fsdp_{}", key);
  const std::string in_trainer = text("fsdp_config.{0} fsdp_config.fsdp_{0}", key);
  const bool by_accelerate = offer.names.sharding.name.starts_with("accelerate.");
  return offer.name(by_accelerate ? in_accelerate + " " + in_trainer : in_trainer + " " + in_accelerate);
}

Value::Entry fsdp_offload(const Offer& offer, bool on) {
  const std::string name = fsdp_name(offer, "offload_params");
  const bool is_option =
      !offer.settings.has(name) && offer.names.sharding.name == "fsdp" && offer.settings.spelling("fsdp") != "true";
  if (!is_option) return {name, on};
  std::vector<std::string> options = split(join(offer.settings.words("fsdp"), " "), " ");
  std::erase(options, "offload");
  if (on) options.emplace_back("offload");
  if (offer.settings.peek("fsdp")->value.get<Value::List>())
    return {"fsdp", Value::List(options.begin(), options.end())};
  return {"fsdp", join(options, " ")};
}

void offer_fsdp(Offer& offer, const Fsdp& fsdp) {
  Move whole{.label = "FSDP's full sharding"};
  const std::string strategy = fsdp_name(offer, fsdp.version == 2 ? "reshard_after_forward" : "sharding_strategy");
  if (!fsdp.shards || !fsdp.reshards || fsdp.within_node) {
    whole.changes.push_back({strategy, fsdp.version == 2 ? Value(true) : Value("FULL_SHARD")});
  }
  if (fsdp.wrap == Fsdp::Wrap::nothing) {
    whole.changes.push_back({fsdp_name(offer, "auto_wrap_policy"), "TRANSFORMER_BASED_WRAP"});
  }
  std::vector<Move> layouts;
  if (!whole.changes.empty()) layouts.push_back(whole);
  if (fsdp.offloads) {
    offer.spend({.label = "no offload", .changes = {fsdp_offload(offer, false)}});
  } else {
    whole.changes.push_back(fsdp_offload(offer, true));
    layouts.push_back(slowing({"FSDP with offload", whole.changes}, std::string(offload_note)));
  }
  offer.choose("sharding", layouts);
  if (fsdp.saves_whole && !offer.job.lora) {
    offer.save(noting(move_to(fsdp_name(offer, "state_dict_type"), "SHARDED_STATE_DICT"),
                      "Checkpoints are then shards, which accelerate merge-weights joins."));
  }
  if (offer.job.loading.place == Loading::Place::host) {
    offer.save(move_to(fsdp_name(offer, "cpu_ram_efficient_loading"), true));
  }
  if (!fsdp.reduces_every_micro_batch && offer.has("transformers", {4, 40})) {
    offer.save({"sync_each_batch", {{"accelerator_config.gradient_accumulation_kwargs.sync_each_batch", true}}});
  }
}

}  // namespace

void offer_sharding(Offer& offer) {
  const Parallelism& parallelism = offer.job.parallelism;
  if (const auto* fsdp = parallelism.as<Fsdp>()) {
    offer_fsdp(offer, *fsdp);
    return;
  }
  if (!offer.reader.is_launched || parallelism.as<DeviceMap>()) return;
  offer.choose("sharding", zero_layouts(offer));
  offer_buckets(offer);
  const Zero* zero = parallelism.as<Zero>();
  if (zero && (zero->offloads_optimizer || zero->offloads_parameters)) {
    offer.spend({.label = "no offload", .changes = to_zero(offer, {zero->stage}).changes});
  } else if (zero && zero->stage == 3) {
    offer.spend(to_zero(offer, {2}));
  }
}

}  // namespace willfit
