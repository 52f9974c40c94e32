#include "estimate/evidence.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "estimate/stages.h"
#include "estimate/turns.h"
#include "frameworks/server.h"

namespace willfit {
namespace {

constexpr auto table = std::to_array<Evidence>({
    {"framework trl", Basis::measured},
    {"framework trainer", Basis::traced},
    {"model gpt_bigcode", Basis::measured},
    {"model mistral", Basis::measured},
    {"model gemma2", Basis::traced},
    {"model gemma3_text", Basis::traced},
    {"model gpt2", Basis::traced},
    {"model llama", Basis::traced},
    {"model mixtral", Basis::measured},
    {"model gemma3", Basis::traced},
    {"model phi3", Basis::traced},
    {"model qwen2", Basis::traced},
    {"model qwen3", Basis::measured},
    {"model qwen3_moe", Basis::traced},
    {"model gemma", Basis::traced},
    {"model glm4", Basis::traced},
    {"model gpt_neox", Basis::traced},
    {"model gptj", Basis::traced},
    {"model granite", Basis::traced},
    {"model olmo2", Basis::traced},
    {"model olmo3", Basis::traced},
    {"model olmoe", Basis::traced},
    {"model opt", Basis::traced},
    {"model phi", Basis::traced},
    {"model qwen2_moe", Basis::traced},
    {"model smollm3", Basis::traced},
    {"model starcoder2", Basis::traced},
    {"model granitemoehybrid", Basis::traced},
    {"model nemotron_h", Basis::traced},
    {"model qwen3_5", Basis::traced},
    {"model qwen3_5_moe", Basis::traced},
    {"model qwen3_5_moe_text", Basis::traced},
    {"model qwen3_5_text", Basis::traced},
    {"model qwen3_next", Basis::traced},
    {"model deepseek_v2", Basis::traced},
    {"model deepseek_v3", Basis::traced},
    {"model deepseek_v4", Basis::traced},
    {"model glm4_moe", Basis::traced},
    {"model glm4_moe_lite", Basis::traced},
    {"model glm_moe_dsa", Basis::traced},
    {"model gpt_oss", Basis::traced},
    {"model llama4", Basis::traced},
    {"model llama4_text", Basis::traced},
    {"scan in PyTorch", Basis::traced},
    {"unknown architecture", Basis::approximate},
    {"experts looped", Basis::measured},
    {"experts grouped", Basis::traced},
    {"attention flash", Basis::measured},
    {"attention eager", Basis::traced},
    {"attention sdpa", Basis::measured},
    {"full training", Basis::measured},
    {"LoRA", Basis::measured},
    {"modules_to_save", Basis::traced},
    {"DoRA", Basis::traced},
    {"partly frozen", Basis::traced},
    {"4-bit weights", Basis::measured},
    {"16-bit weights", Basis::measured},
    {"fp32 weights", Basis::traced},
    {"checkpointing reentrant", Basis::measured},
    {"checkpointing non-reentrant", Basis::measured},
    {"checkpointing off", Basis::measured},
    {"loss whole logits", Basis::measured},
    {"loss in chunks", Basis::traced},
    {"loss in tiles", Basis::traced},
    {"DPO by row", Basis::traced},
    {"DPO in tiles", Basis::traced},
    {"KTO", Basis::traced},
    {"reward model", Basis::traced},
    {"token metrics", Basis::traced},
    {"packed rows", Basis::traced},
    {"evaluation", Basis::traced},
    {"optimizer AdamW foreach", Basis::measured},
    {"optimizer AdamW fused", Basis::measured},
    {"optimizer Adafactor", Basis::traced},
    {"optimizer SGD", Basis::traced},
    {"framework torchtune", Basis::measured},
    {"model llama of torchtune", Basis::measured},
    {"rows packed by torchtune", Basis::measured},
    {"FlexAttention", Basis::measured},
    {"logits in chunks", Basis::measured},
    {"torch.compile", Basis::measured},
    {"ggml buffers", Basis::measured},
    {"ggml attention", Basis::measured},
    {"FSDP1", Basis::measured},
    {"FSDP2", Basis::traced},
    {"framework transformers", Basis::traced},
    {"dynamic cache", Basis::measured},
    {"static cache", Basis::traced},
    {"GRPO with whole logits", Basis::measured},
    {"GRPO in tiles", Basis::traced},
    {"model qwen2_vl", Basis::traced},
    {"model qwen2_5_vl", Basis::traced},
    {"model qwen3_vl", Basis::traced},
    {"model qwen3_vl_text", Basis::traced},
    {"model qwen3_vl_moe", Basis::traced},
    {"model qwen3_vl_moe_text", Basis::traced},
    {"model gemma4", Basis::traced},
    {"model gemma4_text", Basis::traced},
    {"model mistral3", Basis::traced},
    {"model ministral3", Basis::traced},
    {"model llava", Basis::traced},
    {"model mllama", Basis::traced},
    {"model mllama_text_model", Basis::traced},
    {"images", Basis::traced},
    {"Megatron with Transformer Engine", Basis::measured},
    {"Megatron local layers", Basis::measured},
    {"Megatron cuDNN attention", Basis::measured},
    {"Megatron FlashAttention", Basis::measured},
    {"Megatron unfused attention", Basis::measured},
    {"Megatron optimizer", Basis::measured},
    {"Megatron distributed optimizer", Basis::measured},
    {"Megatron tensor parallelism", Basis::measured},
    {"Megatron pipeline", Basis::measured},
    {"Megatron context ring", Basis::measured},
    {"Megatron context all to all", Basis::measured},
    {"Megatron latent attention", Basis::measured},
    {"Megatron padded experts", Basis::measured},
    {"Megatron full recomputation", Basis::measured},
});

template <typename Kind>
std::string path(std::string_view prefix, std::initializer_list<std::string_view> names, Kind kind) {
  return text("{} {}", prefix, names.begin()[static_cast<size_t>(kind)]);
}

std::string loss_path(const Job& job) {
  if (job.policy)
    return path("policy", {"with whole logits", "in chunks", "in a kernel", "in chunks"}, job.policy->kind);
  if (job.grpo)
    return path("GRPO", {"with whole logits", "in tiles", "of Liger", "of Unsloth", "of Unsloth"}, job.grpo->head);
  const auto& preference = job.preference;
  if (!preference)
    return path("loss", {"whole logits", "in chunks", "in tiles", "of Liger", "cut", "of Unsloth"}, job.loss.kind);
  if (preference->kind != Preference::Kind::pairs)
    return preference->kind == Preference::Kind::reward ? "reward model" : "KTO";
  if (preference->reference == Preference::Reference::none) return "pairs without a reference";
  if (preference->head != Preference::Head::whole_logits)
    return path("DPO", {"", "in tiles", "of Liger"}, preference->head);
  return path("DPO", {"with a whole log-softmax", "by each row", "by row", "in a kernel"}, preference->log_probs);
}

void add_image_and_generation_paths(const Job& job, std::vector<std::string>& paths) {
  if (job.rows.image_tokens > 0)
    paths.emplace_back(job.code.images == ModelCode::Images::apart ? "images" : "images under a mask");
  if (job.grpo && job.grpo->generator != Grpo::Generator::transformers) {
    paths.emplace_back(job.grpo->engine ? "vLLM beside the trainer" : "weights sent to vLLM");
  } else if (job.grpo || job.generation) {
    const Generation& generation = job.grpo ? job.grpo->rollout : *job.generation;
    paths.emplace_back(generation.cache_is_fixed ? "static cache" : "dynamic cache");
    if (generation.has_beams) paths.emplace_back("beam search");
  }
}

void add_recurrent_paths(const Job& job, std::vector<std::string>& paths) {
  if (job.architecture.scan_package.empty()) return;
  const ModelCode::Recurrence& code = job.code.recurrence;
  paths.push_back(text("scan in {}", code.fuses_scan ? job.architecture.scan_package : "PyTorch"));
  if (code.fuses_convolution) paths.emplace_back("causal-conv1d");
}

void add_weight_paths(const Job& job, std::vector<std::string>& paths) {
  if (job.loading.quantization) paths.push_back(text("{}-bit weights", job.loading.quantization->bits));
  if (job.loading.packed) paths.emplace_back(job.loading.keeps_packed() ? "packed checkpoint" : "unpacked checkpoint");
  if (job.lora && job.lora->decomposes) paths.emplace_back("DoRA");
  if (job.lora && !job.lora->modules_to_save.empty()) paths.emplace_back("modules_to_save");
  if (job.lora && (job.lora->kernels.mlp || job.lora->kernels.qkv || job.lora->kernels.output))
    paths.emplace_back("LoRA kernels");
}

void add_step_paths(const Job& job, std::vector<std::string>& paths) {
  if (job.offloads != Job::Offloads::nothing) paths.emplace_back("activation offloading");
  if (job.recipe && job.recipe->chunks > 0) paths.emplace_back("logits in chunks");
  if (job.selection.is_selective()) paths.emplace_back("selective checkpointing");
  if (job.optimizer.steps_in_backward) paths.emplace_back("step in backward");
  if (job.teacher) paths.emplace_back("a teacher's logits");
  if (job.trained_paths) paths.emplace_back("partly frozen");
  if (job.compilation.is_on() || job.loss.compiled) paths.emplace_back("torch.compile");
  if (job.compilation.uses_cuda_graphs) paths.emplace_back("CUDA graphs in training");
  if (job.lora && job.lora->rotated_block > 0) paths.emplace_back("OFT");
  if (job.loss.weighting != Loss::Weighting::off) paths.emplace_back("weighted loss");
  if (job.merges_adapters) paths.emplace_back("merging");
}

void add_parallel_paths(const Job& job, std::vector<std::string>& paths) {
  const Parallelism& parallelism = job.parallelism;
  if (job.sequence.ulysses > 1) paths.emplace_back("Ulysses");
  if (job.sequence.ring > 1) paths.emplace_back("ring attention");
  if (const auto* zero = parallelism.as<Zero>()) {
    paths.push_back(text("ZeRO-{}", zero->stage));
    if (zero->offloads_optimizer || zero->offloads_parameters) paths.emplace_back("ZeRO offload");
  } else if (const auto* fsdp = parallelism.as<Fsdp>()) {
    paths.push_back(text("FSDP{}", fsdp->version));
    if (fsdp->offloads) paths.emplace_back("FSDP offload");
    const bool is_usual = fsdp->wrap == Fsdp::Wrap::layers && fsdp->shards && !fsdp->within_node;
    if (!is_usual || (fsdp->version == 1 && (!fsdp->reshards || fsdp->forward_prefetch || job.accumulation > 1))) {
      paths.emplace_back("FSDP's other strategies");
    }
  } else if (parallelism.as<DeviceMap>()) {
    paths.emplace_back("device map");
  } else if (parallelism.ranks > 1) {
    paths.emplace_back("DDP");
  }
}

std::vector<std::string> pretraining_paths(const Reading& reading) {
  std::vector<std::string> paths = megatron_paths(reading.job);
  if (reading.framework == "nemo") paths.emplace_back("NeMo");
  return paths;
}

// Evidence for a framework's own model code says nothing of transformers', nor the other way round.
std::string model_path(const Reading& reading) {
  const std::string model = "model " + reading.job.architecture.type;
  return has_word("torchtitan torchtune", reading.framework) ? text("{} of {}", model, reading.framework) : model;
}

std::vector<std::string> paths_through(const Reading& reading) {
  if (reading.server) return reading.server->paths();
  const Job& job = reading.job;
  if (job.megatron) return pretraining_paths(reading);
  std::vector<std::string> paths{
      "framework " + reading.framework,
      model_path(reading),
      path("attention", {"eager", "sdpa", "flash"}, job.code.attention),
      is_half(job.loading.dtype) ? "16-bit weights" : "fp32 weights",
  };
  if (!job.generation) {
    paths.insert(paths.end(), {job.lora ? "LoRA" : "full training",
                               path("checkpointing", {"off", "reentrant", "non-reentrant"}, job.checkpointing),
                               loss_path(job), text("optimizer {}", name_of(job.optimizer.kind))});
  }
  add_image_and_generation_paths(job, paths);
  add_recurrent_paths(job, paths);
  if (job.architecture.experts.count > 0) {
    paths.emplace_back(job.code.experts == ModelCode::Experts::looped ? "experts looped" : "experts grouped");
  }
  add_weight_paths(job, paths);
  if (job.metrics.accuracy && job.loss.kind == Loss::Kind::whole_logits) paths.emplace_back("token metrics");
  if (job.code.attention == AttentionKind::sdpa && job.cuda.compute_capability < 80) {
    paths.emplace_back("SDPA before Ampere");
  }
  if (job.rows.packed) paths.emplace_back(job.recipe ? "rows packed by " + reading.framework : "packed rows");
  if (job.evaluation) paths.emplace_back("evaluation");
  add_step_paths(job, paths);
  add_parallel_paths(job, paths);
  paths.insert(paths.end(), reading.untraced_paths.begin(), reading.untraced_paths.end());
  return paths;
}

}  // namespace

std::string_view name_of(Basis basis) {
  constexpr std::array names{"approximate", "source", "traced", "measured"};
  return names[static_cast<size_t>(basis)];
}

std::span<const Evidence> evidence_table() { return table; }

std::vector<std::string> paths_of(const Reading& reading) {
  std::vector<std::string> paths = paths_through(reading);
  if (const auto& turns = reading.job.turns)
    std::ranges::copy(turn_paths(reading.job, *turns), std::back_inserter(paths));
  if (reading.job.architecture.is_stand_in()) paths.emplace_back("unknown architecture");
  return paths;
}

Basis basis_of(std::string_view path) {
  const auto* row = std::ranges::find(table, path, &Evidence::path);
  return row == table.end() ? Basis::source : row->basis;
}

Basis weakest_basis(const Reading& reading) {
  Basis weakest = Basis::measured;
  for (const std::string& path : paths_of(reading)) weakest = std::min(weakest, basis_of(path));
  return weakest;
}

// The first two are the bounds that CI holds the references to. The others are judgements.
double doubt_of(Basis basis) {
  if (basis == Basis::measured) return 0.005;
  if (basis == Basis::approximate) return 0.3;
  return basis == Basis::traced ? 0.015 : 0.05;
}

}  // namespace willfit
