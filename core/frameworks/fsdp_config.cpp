// FSDP's settings, from Accelerate's config or from Trainer's `fsdp` and `fsdp_config`.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

class FsdpSettings {
 public:
  explicit FsdpSettings(Settings& settings) : settings_(settings) {
    if (settings.is_on("fsdp") && settings.spelling("fsdp") != "true")
      options_ = lower(join(settings.words("fsdp"), " "));
    settings.skip("fsdp");
  }

  // Any of its spellings, the first name first.
  Named named(std::string_view names) const {
    std::string keys;
    for (const std::string& name : split(names, " ")) {
      keys += text("fsdp_config.{0} fsdp_config.fsdp_{0} accelerate.fsdp_config.fsdp_{0} ", name);
    }
    return settings_.named(keys);
  }
  std::string word(std::string_view names) const { return lower(settings_.spelling(named(names).name)); }
  std::string choice(std::string_view names, std::string_view allowed) const {
    return settings_.loose_choice(named(names).name, allowed);
  }
  bool flag(std::string_view names, bool usual) const { return settings_.flag(named(names).name).value_or(usual); }
  bool has_option(std::string_view option) const { return has_word(options_, option); }

 private:
  Settings& settings_;
  std::string options_;
};

void read_strategy(const FsdpSettings& given, Fsdp& fsdp) {
  constexpr std::array numbered{"full_shard", "shard_grad_op", "no_shard", "hybrid_shard", "hybrid_shard_zero2"};
  const std::string after_forward = given.word("reshard_after_forward");
  std::string name = given.word("sharding_strategy");
  if (name.empty() || fsdp.version == 2) name = after_forward == "false" ? "shard_grad_op" : after_forward;
  for (size_t i = 0; i < numbered.size(); ++i) {
    if (name == std::to_string(i + 1) || (name.empty() && given.has_option(numbered[i]))) name = numbered[i];
  }
  if (!name.empty() && name != "true" && std::ranges::count(numbered, name) == 0) {
    const Named setting = given.named("sharding_strategy reshard_after_forward");
    throw BadInput(text("{} must be FULL_SHARD, SHARD_GRAD_OP, NO_SHARD, HYBRID_SHARD or HYBRID_SHARD_ZERO2, not '{}'",
                        setting.name, name),
                   setting.where);
  }
  fsdp.shards = name != "no_shard";
  fsdp.within_node = name.starts_with("hybrid");
  fsdp.reshards = !has_word("shard_grad_op hybrid_shard_zero2", name);
}

void read_wrapping(Reader& reader, const FsdpSettings& given, bool by_default, Fsdp& fsdp) {
  const std::string policy = given.choice("auto_wrap_policy", "TRANSFORMER_BASED_WRAP SIZE_BASED_WRAP NO_WRAP");
  fsdp.least_parameters = reader.settings.count(given.named("min_num_params").name, 0, INT64_MAX / 2).value_or(0);
  given.word("transformer_layer_cls_to_wrap");
  reader.settings.skip("fsdp_transformer_layer_cls_to_wrap");  // its older name
  const bool wraps = policy.empty() ? by_default || given.has_option("auto_wrap") : policy != "no_wrap";
  const bool by_size = policy.empty() ? fsdp.least_parameters > 0 : policy == "size_based_wrap";
  fsdp.wrap = !wraps ? Fsdp::Wrap::nothing : by_size ? Fsdp::Wrap::by_size : Fsdp::Wrap::layers;
  if (by_size && fsdp.least_parameters == 0) fsdp.least_parameters = 100'000'000;
  if (reader.job.lora && fsdp.version == 1) {  // Trainer puts PEFT's policy in its place
    fsdp.wrap = Fsdp::Wrap::layers;
    fsdp.wraps_adapters = true;
  }
}

void read_checkpointing(Reader& reader, const FsdpSettings& given, const TrainerHabits& habits, bool whole_layers) {
  Job& job = reader.job;
  if (!given.flag("activation_checkpointing", false)) return;
  if (job.checkpointing != Checkpointing::off && habits.refuses_two_checkpointings) {
    reader.refuse(
        given.named("activation_checkpointing"),
        text("Trainer refuses FSDP's activation checkpointing together with {}.", reader.out.names.checkpointing.name),
        "Turn one of them off.");
  }
  job.checkpoints_inside_layers = !whole_layers;
  job.checkpointing = whole_layers ? Checkpointing::non_reentrant : Checkpointing::off;
  job.uses_cache = false;
}

// A flat parameter has one dtype, which must be a floating one. Trainer then computes in that.
void check_packed_weights(Reader& reader, Fsdp& fsdp) {
  const Loading& loading = reader.job.loading;
  if (!loading.quantization || fsdp.version == 2) return;
  const Quantization& packing = *loading.quantization;
  if (packing.bits == 4 && packing.storage == loading.dtype) {
    fsdp.compute_dtype = packing.storage;
    return;
  }
  reader.report({.code = "fsdp-packed-weights",
                 .severity = Severity::error,
                 .settings = {reader.out.names.quantization, reader.out.names.sharding},
                 .message = text("FSDP cannot flatten {}-bit weights stored as {} with the {} ones around them.",
                                 packing.bits, name_of(packing.storage), name_of(loading.dtype)),
                 .fix = "Use 4 bits, and set bnb_4bit_quant_storage and the model's dtype to bfloat16."});
}

}  // namespace

bool read_fsdp(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const bool by_accelerate = lower(settings.spelling("accelerate.distributed_type")) == "fsdp" ||
                             settings.flag("accelerate.use_fsdp").value_or(false);
  if (!by_accelerate && !settings.is_on("fsdp")) return false;
  reader.out.names.sharding = settings.named("fsdp accelerate.distributed_type accelerate.use_fsdp");
  if (settings.has("fsdp_config") && !reader.include("fsdp_config", "fsdp_config")) {
    reader.assume(text("{} is not here, so it was taken to set nothing.", settings.spelling("fsdp_config")));
  }

  const FsdpSettings given(settings);
  Fsdp fsdp = habits.fsdp;
  const auto version = settings.count(given.named("version").name, 1, 2);
  fsdp.version = static_cast<int>(
      settings.count("fsdp_version", 1, 2).value_or(version.value_or(by_accelerate ? 1 : habits.fsdp_version)));
  const bool is_second = fsdp.version == 2;
  read_strategy(given, fsdp);
  read_wrapping(reader, given, !by_accelerate && habits.fsdp_wraps_by_default, fsdp);
  const std::string prefetch =
      given.choice("backward_prefetch backward_prefetch_policy", "BACKWARD_PRE BACKWARD_POST NO_PREFETCH");
  if (prefetch == "backward_pre") fsdp.backward_prefetch = Fsdp::Prefetch::before_backward;
  if (prefetch == "backward_post") fsdp.backward_prefetch = Fsdp::Prefetch::after_backward;
  fsdp.forward_prefetch = given.flag("forward_prefetch", false);
  fsdp.offloads = given.flag("offload_params cpu_offload", given.has_option("offload"));
  fsdp.saves_whole = !has_word("sharded_state_dict local_state_dict",
                               given.choice("state_dict_type", "FULL_STATE_DICT SHARDED_STATE_DICT LOCAL_STATE_DICT"));
  fsdp.compute_dtype = job.autocast;
  fsdp.widens_trained = job.autocast && habits.fsdp_widens[is_second ? 1 : 0];
  fsdp.reduces_every_micro_batch = settings.flag("accelerator_config.gradient_accumulation_kwargs.sync_each_batch")
                                       .value_or(is_second && !habits.fsdp2_has_no_sync);
  if (is_second) {
    fsdp.wraps_checkpoints = false;
    fsdp.wraps_embeddings = habits.fsdp2_wraps_embeddings;
    fsdp.wraps_head_alone = fsdp.wraps_embeddings && job.lora;
    fsdp.reshards_root = habits.fsdp2_reshards_root;
  }
  read_checkpointing(reader, given, habits, !is_second || habits.fsdp2_checkpoints_whole_layers);
  if (!is_second && given.flag("activation_checkpointing", false)) fsdp.wraps_checkpoints = true;
  check_packed_weights(reader, fsdp);

  if (given.flag("cpu_ram_efficient_loading", by_accelerate)) {
    job.loading.place = Loading::Place::first_rank;
  } else if (!job.loading.quantization) {
    job.loading.place = Loading::Place::host;
  }
  job.parallelism.kind = fsdp;
  return true;
}

}  // namespace willfit
