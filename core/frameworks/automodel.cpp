// AutoModel's components/moe/parallelizer.py and models/common/utils.py, at 0.4.
#include "frameworks/automodel.h"

#include "base/error.h"
#include "base/text.h"
#include "frameworks/nemo/nemo.h"

namespace willfit {
namespace {

void read_automodel_kernels(Reader& reader, const std::string& backend) {
  Settings& settings = reader.settings;
  ModelCode& code = reader.job.code;
  // Transformer Engine's attention and flex attention keep what FlashAttention does.
  code.attention =
      settings.choice(backend + "attn", "te sdpa flex") == "sdpa" ? AttentionKind::sdpa : AttentionKind::flash;
  code.fuses_norm = true;  // torch's, Transformer Engine's and the compiled one are each one kernel
  settings.choice(backend + "rms_norm", "torch torch_fp32 te");
  code.fuses_rope = settings.flag(backend + "rope_fusion").value_or(true);
  settings.choice(backend + "linear", "torch te");
  if (const Named experts = settings.named(backend + "experts");
      has_word("torch te", settings.choice(experts.name, "torch te gmm torch_mm").value_or("torch_mm"))) {
    reader.out.unmodelled.push_back(text("{} ({}), for which grouped products stand in", experts.name, experts.where));
  }
  skip_below(settings, backend, "_target_ enable_hf_state_dict_adapter fake_balanced_gate fake_gate_noise");
}

DType read_moment(Reader& reader, const std::string& key) {
  const std::string name = reader.settings.word(key).value_or("float32");
  if (name.ends_with("bfloat16") || name == "bf16") return DType::bfloat16;
  if (!name.ends_with("32")) reader.out.unmodelled.push_back(text("{} ({})", key, reader.settings.named(key).where));
  return DType::float32;
}

}  // namespace

void deal_experts(Reader& reader, const Named& setting, int64_t ranks, ModelCode::Dealing::Kind kind) {
  Job& job = reader.job;
  Fsdp& fsdp = std::get<Fsdp>(job.parallelism.kind);
  const int64_t count = job.architecture.experts.count;
  if (job.lora) throw NotModelled("LoRA beside these kernels for experts is not modelled yet", setting.where);
  if (count % ranks != 0 || job.parallelism.ranks % ranks != 0) {
    reader.refuse(
        setting,
        text("{} must divide both the {} GPUs and the {} experts.", setting.name, job.parallelism.ranks, count),
        "Choose one that does. The job was sized without it.");
    ranks = 1;
  }
  job.code.dealing = {.kind = kind, .ranks = ranks};
  reader.out.untraced_paths.emplace_back("kernels for experts that are dealt out");
  if (ranks == 1) return;
  fsdp.expert_group = job.parallelism.ranks / ranks;
  job.whole_parameters = count_parameters(job.architecture);
  reader.assume("Tokens are dealt out evenly among the experts. A router that prefers some needs more.");
}

void read_automodel_experts(Reader& reader, const AutomodelKeys& keys, const std::string& dispatcher) {
  using Kind = ModelCode::Dealing::Kind;
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const Named setting = settings.named(keys.expert_ranks);
  const int64_t ranks = settings.count(setting.name, 1, 1 << 16).value_or(1);
  if (ranks == 1) return;
  if (job.architecture.experts.count == 0) {
    reader.refuse(setting, "The model has no experts to deal out.", "Set it to 1.");
    return;
  }
  const Named way = settings.named(keys.backend + "dispatcher");
  std::string name = settings.choice(way.name, "torch deepep hybridep uccl_ep").value_or(dispatcher);
  if (const auto older = settings.flag(keys.backend + "enable_deepep")) name = *older ? "deepep" : "torch";
  if (!has_word("torch deepep", name))
    reader.out.unmodelled.push_back(text("{} ({}), for which DeepEP stands in", way.name, way.where));
  deal_experts(reader, setting, ranks, name == "torch" ? Kind::gathered : Kind::deep_ep);
  read_automodel_kernels(reader, keys.backend);
  reader.assume("Outside the experts, AutoModel's own layers are counted as those of transformers.");

  // `initialize_weights` casts them, whatever was asked for. It is skipped where the embedding pads, as Gemma's does.
  if (!job.architecture.type.starts_with("gemma")) job.loading.dtype = DType::bfloat16;
  job.loading.place = Loading::Place::shards;
  if (std::exchange(job.checkpoints_inside_layers, false)) job.checkpointing = Checkpointing::non_reentrant;
  Fsdp& fsdp = std::get<Fsdp>(job.parallelism.kind);
  fsdp.starts_empty = fsdp.wraps_embeddings = true;
  fsdp.ignores_experts = fsdp.expert_group == 1;
  fsdp.reshards = settings.flag(keys.parallelizer + "reshard_after_forward").value_or(false);
  fsdp.reshards_root = false;
  skip_below(settings, keys.parallelizer, "wrap_outer_model");
}

void read_engine_adam(Reader& reader, const std::string& prefix) {
  Settings& settings = reader.settings;
  OptimizerOptions& optimizer = reader.job.optimizer;
  optimizer.kind = OptimizerKind::adamw_fused;
  OptimizerOptions::Precision precision{.first_moment = read_moment(reader, prefix + "exp_avg_dtype"),
                                        .second_moment = read_moment(reader, prefix + "exp_avg_sq_dtype")};
  const bool has_remainders = settings.flag(prefix + "store_param_remainders").value_or(false);
  if (settings.flag(prefix + "master_weights").value_or(false)) {
    precision.master = has_remainders && reader.job.loading.dtype == DType::bfloat16 ? DType::bfloat16 : DType::float32;
  }
  optimizer.precision = precision;
}

}  // namespace willfit
