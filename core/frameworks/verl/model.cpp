// verl's workers/fsdp_workers.py and workers/engine/fsdp.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/automodel.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/verl/verl.h"

namespace willfit {
namespace {

void read_verl_lora(Reader& reader, const TrainerHabits& habits, const std::string& model) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const int64_t rank = settings.count(model + "lora_rank", 0, 1 << 16).value_or(0);
  reader.out.names.lora = settings.named(model + "lora_rank");
  reader.out.names.lora_targets = settings.named(model + "target_modules");
  const std::vector<std::string> targets = settings.words(model + "target_modules");
  settings.skip(model + "lora_adapter_path");
  if (rank == 0) return;
  Lora lora = habits.lora;
  lora.rank = rank;
  lora.adapters_in_float = false;  // a flat parameter has one dtype
  set_lora_targets(reader, habits, targets.empty() ? std::vector<std::string>{"all-linear"} : targets, lora);
  if (job.architecture.scores > 0) lora.modules_to_save.emplace_back("score");
  if (settings.spelling(model + "exclude_modules") == ".*visual.*") {
    lora.skips_vision = true;
  } else if (settings.is_on(model + "exclude_modules")) {
    reader.assume("The modules that LoRA excludes were counted with the rest.");
  }
  job.lora = lora;
  job.inputs_require_grad = true;
}

// A size below the count of GPUs makes replicas of the shards.
void read_mesh(Reader& reader, const Named& setting, Fsdp& fsdp) {
  const int64_t ranks = reader.job.parallelism.ranks;
  const int64_t size = reader.settings.count(setting.name, -1, 1 << 20).value_or(-1);
  if (size <= 0 || size >= ranks) return;
  if (ranks % size != 0)
    reader.refuse(setting, text("{} must divide the {} GPUs.", setting.name, ranks), "Set it to -1.");
  fsdp.group = size;
}

int64_t read_sequence_shares(Reader& reader, const VerlHabits& habits, const VerlKeys& keys, Role::Kind kind) {
  Settings& settings = reader.settings;
  const std::string name = "ulysses_sequence_parallel_size";
  const auto in_backend = settings.count(keys.backend + name, 1, 1 << 10);
  const Named setting =
      settings.named(keys.own + name + (kind == Role::Kind::reference ? " " + verl_actor + name : ""));
  int64_t shares = settings.count(setting.name, 1, 1 << 10).value_or(1);
  if (shares == 1 && in_backend > 1 && !habits.runs_engine_workers && keys.own != "data.") {
    reader.ignore(settings.named(keys.backend + name), "Before 0.8, verl's workers do not read this one.",
                  text("Write {}{}.", keys.own, name));
  } else if (shares == 1) {
    shares = in_backend.value_or(1);
  }
  return checked_verl_shares(reader, keys, settings.named(text("{} {}{}", setting.name, keys.backend, name)), shares);
}

}  // namespace

DType read_verl_precision(Settings& settings, const std::string& keys, DType usual) {
  const std::string name =
      settings.loose_choice(settings.named(keys).name, "bf16 bfloat16 fp16 float16 16 fp32 float32 32");
  if (name.empty()) return usual;
  if (name.starts_with('b')) return DType::bfloat16;
  return name.ends_with("16") ? DType::float16 : DType::float32;
}

int64_t checked_verl_shares(Reader& reader, const VerlKeys& keys, const Named& given, int64_t shares) {
  if (shares == 1) return 1;
  const Job& job = reader.job;
  if (!job.rows.packed) {
    reader.refuse(given, "verl splits rows only where their padding is removed.",
                  text("Set {}use_remove_padding to true.", keys.model));
  } else if (job.parallelism.ranks % shares != 0 || job.architecture.heads % shares != 0) {
    reader.refuse(given,
                  text("{} must divide the {} GPUs and the model's {} heads.", given.name, job.parallelism.ranks,
                       job.architecture.heads),
                  "Lower it.");
  } else {
    return shares;
  }
  return 1;
}

void read_verl_optimizer(Reader& reader, const VerlKeys& keys) {
  const std::string prefix = (keys.own == "data." ? "" : keys.own) + "optim.";
  const Named setting = reader.settings.named(prefix + "optimizer");
  const std::string name = reader.settings.word(setting.name).value_or("AdamW");
  const std::string library = reader.settings.word(prefix + "optimizer_impl").value_or("torch.optim");
  const bool is_fused = reader.settings.flag(prefix + "override_optimizer_config.fused").value_or(false);
  if (library == "bitsandbytes.optim" && has_word("Adam8bit AdamW8bit", name)) {
    reader.job.optimizer.kind = OptimizerKind::adam_8bit;
  } else if (library == "torch.optim" && has_word("Adam AdamW adamw", name)) {
    reader.job.optimizer.kind = is_fused ? OptimizerKind::adamw_fused : OptimizerKind::adamw_foreach;
  } else if (library.starts_with("transformer_engine") && name == "FusedAdam") {
    read_engine_adam(reader, prefix);
  } else {
    throw NotModelled(text("the optimizer {}.{} is not modelled yet", library, name), setting.where);
  }
}

void read_verl_model(Reader& reader, const VerlHabits& habits, const VerlKeys& keys, bool trains) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  TrainerHabits library = trainer_habits(reader.out.stack, job.architecture.type);
  library.attention = "flash_attention_2";
  job.code = library.code;
  job.lora.reset();
  job.offloads = Job::Offloads::nothing;
  job.inputs_require_grad = false;
  const std::string attention = keys.model + "override_config.attn_implementation";
  if (keys.model != "critic.model." && keys.model != "reward_model.model.")
    settings.translate("attn_implementation", attention);
  settings.skip(attention);
  read_attention(reader, library);
  job.rows.packed = settings.flag(keys.model + "use_remove_padding").value_or(habits.removes_padding);
  job.rows.may_differ = job.rows.packed || habits.runs_engine_workers;
  if (settings.flag(keys.model + "use_liger").value_or(false)) {
    use_liger(reader, settings.named(keys.model + "use_liger"), {.linear_cross_entropy = false});
  }
  const bool checkpoints = settings.flag(keys.model + "enable_gradient_checkpointing").value_or(true);
  const bool offloads = settings.flag(keys.model + "enable_activation_offload").value_or(false);
  job.checkpointing = Checkpointing::off;
  if (!trains) return;

  reader.out.names.checkpointing = settings.named(keys.model + "enable_gradient_checkpointing");
  if (checkpoints) job.checkpointing = offloads ? Checkpointing::reentrant : Checkpointing::non_reentrant;
  if (offloads) job.offloads = checkpoints ? Job::Offloads::checkpoints : Job::Offloads::saved_tensors;
  job.freezes_vision = settings.flag(keys.own + "freeze_vision_tower").value_or(false);
  read_verl_lora(reader, library, keys.model);
}

void read_verl_fsdp(Reader& reader, const VerlHabits& habits, const VerlKeys& keys, const std::string& strategy,
                    Role& role) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string& at = keys.backend;
  const bool trains = role.kind == Role::Kind::actor || role.kind == Role::Kind::critic;
  const bool is_float = trains || (role.kind == Role::Kind::reference && habits.reference_is_float);
  const TrainerHabits library = trainer_habits(reader.out.stack, job.architecture.type);
  reader.out.names.dtype = settings.named(at + "model_dtype");
  reader.out.names.sharding = settings.named(keys.own + "strategy");
  job.loading.dtype = read_verl_precision(settings, at + "model_dtype", is_float ? DType::float32 : DType::bfloat16);
  job.loading.place = job.architecture.tied_head ? Loading::Place::host : Loading::Place::first_rank;
  job.autocast = read_verl_precision(settings, text("{0}mixed_precision.param_dtype {0}dtype", at), DType::bfloat16);

  Fsdp fsdp = library.fsdp;
  fsdp.version = strategy == "fsdp2" ? 2 : 1;
  const bool is_second = fsdp.version == 2;
  fsdp.least_parameters = settings.count(at + "wrap_policy.min_num_params", 0, INT64_MAX / 2).value_or(0);
  fsdp.wrap = fsdp.least_parameters > 0 && !is_second ? Fsdp::Wrap::by_size : Fsdp::Wrap::layers;
  fsdp.wraps_adapters = job.lora && !is_second;
  fsdp.wraps_embeddings = is_second;
  fsdp.wraps_checkpoints = false;
  const bool reshards = settings.flag(at + "reshard_after_forward").value_or(true);
  fsdp.reshards = reshards || !(is_second || habits.runs_engine_workers);
  fsdp.reshards_root = is_second && reshards && library.fsdp2_reshards_root;
  fsdp.backward_prefetch = Fsdp::Prefetch::before_backward;
  fsdp.forward_prefetch = settings.flag(at + "forward_prefetch").value_or(false);
  fsdp.compute_dtype = job.autocast;
  fsdp.reduces_in_float =
      read_verl_precision(settings, at + "mixed_precision.reduce_dtype", DType::float32) == DType::float32;
  fsdp.reduces_every_micro_batch =
      !settings.flag(at + "use_no_sync_for_gradient_accumulation").value_or(habits.defers_reduction);
  const bool has_policy = settings.flag(at + "offload_policy").value_or(false);
  if (has_policy && trains && !is_second) {
    reader.ignore(settings.named(at + "offload_policy"), "Only FSDP2 has an offload policy.",
                  text("Set {}strategy to fsdp2.", keys.own));
  }
  fsdp.offloads = !trains || (has_policy && is_second);
  fsdp.saves_whole = false;
  read_mesh(reader, settings.named(at + "fsdp_size"), fsdp);
  job.parallelism.kind = fsdp;

  const bool parks_weights = settings.flag(at + "param_offload").value_or(false);
  const bool parks_optimizer = settings.flag(at + "optimizer_offload").value_or(false);
  role.parks_weights = parks_weights && !fsdp.offloads;
  role.parks_optimizer = parks_optimizer && !fsdp.offloads;
  role.reshards_after_scoring = !habits.runs_engine_workers || settings.count(at + "fsdp_size", -1, 1 << 20) > 1;
  job.sequence = {.ulysses = read_sequence_shares(reader, habits, keys, role.kind)};
  if (!fsdp.offloads) {
    names_of(reader, role.kind).parks_weights = settings.named(at + "param_offload");
    names_of(reader, role.kind).parks_optimizer = settings.named(at + "optimizer_offload");
  }
  skip_below(settings, at,
             "mixed_precision.buffer_dtype seed strategy use_orig_params wrap_policy.transformer_layer_cls_to_wrap");
}

void read_verl_head(Reader& reader, const VerlHabits& habits, const VerlKeys& keys, const std::string& strategy,
                    double temperature) {
  Settings& settings = reader.settings;
  const bool is_packed = reader.job.rows.packed;
  const bool is_fsdp = strategy.starts_with("fsdp");
  // From 0.8 the engine has its own copy of these, and until 0.9 FSDP's does not follow the role's.
  const auto flag = [&](const std::string& name, bool usual) {
    const auto own = settings.flag(keys.own + name);
    const auto in_backend = settings.flag(keys.backend + name);
    if (!habits.runs_engine_workers) return own.value_or(usual);
    const bool follows = name != "use_torch_compile" && is_fsdp && habits.engine_follows_role;
    return in_backend.value_or(follows ? own.value_or(usual) : usual);
  };
  PolicyHead head{.overwrites = true};
  const std::string backend =
      settings.choice(keys.model + "fused_kernel_options.impl_backend", "torch triton liger").value_or("torch");
  settings.skip(keys.own + "use_fused_kernels");
  if (settings.flag(keys.model + "use_fused_kernels").value_or(false)) {
    head.kind = backend == "triton" ? PolicyHead::Kind::kernel : PolicyHead::Kind::chunks;
    if (strategy == "veomni") head.kind = PolicyHead::Kind::wide_chunks;
    if (backend == "liger")
      reader.out.unmodelled.emplace_back("Liger's fused kernel, for which torch's chunks stand in");
  }
  if (habits.division == VerlHabits::Division::in_place) {
    head.division = is_packed ? PolicyHead::Division::in_view : PolicyHead::Division::in_place;
  } else if (habits.division == VerlHabits::Division::into_copy || temperature != 1) {
    head.division = PolicyHead::Division::into_copy;
  }
  if (!is_packed) head.copy = habits.runs_engine_workers ? PolicyHead::Copy::all : PolicyHead::Copy::completions;
  const bool compiles = flag("use_torch_compile", is_fsdp);
  const bool chunks = flag("entropy_from_logits_with_chunking", false);
  if (!is_packed || !compiles)
    head.entropy = is_packed && chunks ? PolicyHead::Entropy::chunks : PolicyHead::Entropy::eager;
  head.entropy_chunk =
      settings.count(keys.own + "entropy_from_logits_chunk_size", 1, most_tokens).value_or(head.entropy_chunk);
  head.checkpoints_entropy = flag("entropy_checkpointing", false);
  reader.job.policy = head;
}

}  // namespace willfit
