// verl's workers/engine/veomni and workers/engine/automodel, at 0.9. Both run transformers' models under FSDP2.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/automodel.h"
#include "frameworks/nemo/nemo.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/verl/verl.h"

namespace willfit {
namespace {

// A reference takes most of VeOmni's settings from the actor.
Named own_or_actors(const Settings& settings, const VerlKeys& keys, Role::Kind kind, const std::string& name) {
  const std::string actors = kind == Role::Kind::reference ? text(" {}veomni.{}", verl_actor, name) : "";
  return settings.named(keys.backend + name + actors);
}

Fsdp second_fsdp(const Reader& reader) {
  const TrainerHabits library = trainer_habits(reader.out.stack, reader.job.architecture.type);
  Fsdp fsdp = library.fsdp;
  fsdp.version = 2;
  fsdp.wrap = Fsdp::Wrap::layers;
  fsdp.wraps_embeddings = fsdp.saves_whole = false;
  fsdp.reshards_root = library.fsdp2_reshards_root;
  fsdp.compute_dtype = DType::bfloat16;
  fsdp.reduces_in_float = fsdp.reduces_every_micro_batch = true;
  return fsdp;
}

void read_parking(Reader& reader, const Named& weights, const Named& optimizer, Role& role) {
  const bool offloads = std::get<Fsdp>(reader.job.parallelism.kind).offloads;
  role.parks_weights = reader.settings.flag(weights.name).value_or(false) && !offloads;
  role.parks_optimizer = reader.settings.flag(optimizer.name).value_or(false) && !offloads;
  if (offloads) return;
  names_of(reader, role.kind).parks_weights = weights;
  if (role.kind != Role::Kind::reference) names_of(reader, role.kind).parks_optimizer = optimizer;
}

void read_veomni_kernels(Reader& reader, const VerlKeys& keys, Role::Kind kind) {
  Settings& settings = reader.settings;
  ModelCode& code = reader.job.code;
  const auto kernel = [&](const char* name, const char* usual) {
    return settings.word(own_or_actors(settings, keys, kind, text("{}_implementation", name)).name).value_or(usual);
  };
  const std::string attention = kernel("attn", "flash_attention_2");
  code.attention = attention == "eager"  ? AttentionKind::eager
                   : attention == "sdpa" ? AttentionKind::sdpa
                                         : AttentionKind::flash;
  code.fuses_norm = kernel("rms_norm", "eager") != "eager";
  code.fuses_gate = kernel("swiglu_mlp", "eager") != "eager";
  code.fuses_rope = kernel("rotary_pos_emb", "eager") != "eager";
  // Its linear attention takes packed rows only in these kernels.
  code.recurrence.fuses_convolution = kernel("causal_conv1d", "eager") != "eager" || reader.job.rows.packed;
  code.recurrence.fuses_scan = kernel("chunk_gated_delta_rule", "eager") != "eager" || reader.job.rows.packed;
  // verl asks for log-probabilities, and never for the model's own losses.
  skip_below(settings, keys.backend, "cross_entropy_loss_implementation load_balancing_loss_implementation");

  const Named dealt = own_or_actors(settings, keys, kind, "expert_parallel_size");
  const int64_t ranks = settings.count(dealt.name, 1, 1 << 16).value_or(1);
  const std::string experts = kernel("moe", "fused");
  if (reader.job.architecture.experts.count == 0) return;
  if (experts == "eager" && ranks == 1) {
    code.experts = ModelCode::Experts::looped;
    return;
  }
  if (!has_word("fused fused_triton", experts) || !reader.job.architecture.experts.has_gate)
    reader.out.unmodelled.push_back(text("VeOmni's {} experts, for which its gated Triton kernel stands in", experts));
  deal_experts(reader, dealt, ranks, ModelCode::Dealing::Kind::veomni);
}

}  // namespace

void read_verl_veomni(Reader& reader, const VerlKeys& keys, Role& role) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string& at = keys.backend;
  const auto named = [&](const char* name) { return own_or_actors(settings, keys, role.kind, name); };
  const bool is_mixed = settings.flag(at + "mixed_precision").value_or(true);
  job.loading.dtype = is_mixed ? DType::float32 : DType::bfloat16;
  job.loading.place = Loading::Place::shards;
  job.autocast = DType::bfloat16;
  if (settings.flag(at + "enable_reentrant").value_or(false) && job.checkpointing != Checkpointing::off)
    job.checkpointing = Checkpointing::reentrant;
  const Named ulysses = named("ulysses_parallel_size");
  job.sequence = {.ulysses =
                      checked_verl_shares(reader, keys, ulysses, settings.count(ulysses.name, 1, 1 << 10).value_or(1))};

  Fsdp fsdp = second_fsdp(reader);
  fsdp.starts_empty = true;
  fsdp.reduces_in_float = is_mixed;
  fsdp.offloads = settings.flag(at + "enable_fsdp_offload").value_or(false);
  const int64_t size = settings.count(named("fsdp_size").name, -1, 1 << 20).value_or(-1) * job.sequence.ulysses;
  if (size > 0 && job.parallelism.ranks % size == 0) fsdp.group = size;
  job.parallelism.kind = fsdp;
  job.whole_parameters = 0;
  read_veomni_kernels(reader, keys, role.kind);
  read_parking(reader, named("param_offload"), settings.named(at + "optimizer_offload"), role);
  // VeOmni takes the first under another name, so it changes nothing.
  skip_below(settings, at, "enable_full_shard ckpt_manager init_device load_checkpoint_path seed strategy");
}

void read_verl_automodel(Reader& reader, const VerlKeys& keys, Role& role) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const std::string& at = keys.backend;
  if (const Named way = settings.named(at + "distributed_strategy");
      settings.word(way.name).value_or("fsdp2") != "fsdp2")
    throw NotModelled("of AutoModel's strategies, only fsdp2 is modelled", way.where);
  for (const char* degree : {"tp_size", "pp_size", "cp_size"}) {
    if (const Named setting = settings.named(at + degree); settings.count(setting.name, 1, 1 << 16) > 1)
      throw NotModelled(text("{} above 1 is not modelled yet", setting.name), setting.where);
  }
  reader.out.names.dtype = settings.named(at + "model_dtype");
  job.loading.dtype = read_verl_precision(settings, at + "model_dtype", DType::float32);
  job.loading.place = Loading::Place::first_rank;
  job.autocast = DType::bfloat16;
  job.checkpointing = Checkpointing::off;
  job.offloads = Job::Offloads::nothing;
  reader.out.names.checkpointing = settings.named(at + "activation_checkpointing");
  job.checkpoints_inside_layers = settings.flag(at + "activation_checkpointing").value_or(false);
  const std::string attention = settings.word(at + "attn_implementation").value_or("");
  if (has_word("eager sdpa", attention))
    job.code.attention = attention == "eager" ? AttentionKind::eager : AttentionKind::sdpa;

  Fsdp fsdp = second_fsdp(reader);
  fsdp.reshards_root = false;
  fsdp.group =
      std::max<int64_t>(job.parallelism.ranks / settings.count(at + "dp_replicate_size", 1, 1 << 16).value_or(1), 1);
  // Only its own mixtures put the reduction off, and only with their optimisations.
  const bool defers = settings.flag(at + "defer_fsdp_grad_sync").value_or(true);
  const bool optimises = settings.flag(at + "backend_config.enable_fsdp_optimizations").value_or(false);
  fsdp.reduces_every_micro_batch = !(defers && optimises && settings.count(at + "ep_size", 1, 1 << 16) > 1);
  job.parallelism.kind = fsdp;
  read_automodel_experts(reader, {at + "ep_size", at + "backend_config.", at + "moe_config."}, "torch");
  read_parking(reader, settings.named(at + "param_offload"), settings.named(at + "optimizer_offload"), role);
  skip_below(settings, at, "seed strategy");
}

}  // namespace willfit
