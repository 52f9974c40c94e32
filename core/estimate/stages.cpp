#include "estimate/stages.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "estimate/need.h"
#include "megatron/options.h"

namespace willfit {
namespace {

using megatron::Options;
using megatron::Recompute;
using megatron::Update;

constexpr std::array attention_names{"cuDNN attention", "FlashAttention", "unfused attention"};

bool is_selective(const Recompute& recompute) {
  return recompute.core_attention || recompute.mlp || recompute.experts || recompute.expert_activation ||
         recompute.norms || recompute.latent_projection;
}

bool is_full(const Recompute& recompute) { return recompute.layers != Recompute::Layers::none && recompute.count > 0; }

std::string describe_state(const Options& options) {
  const int64_t shares = options.degrees.data * options.degrees.context / options.update.instances;
  const std::string name = options.update.is_sgd ? "SGD" : "Adam";
  if (options.update.kind == Update::Kind::whole) return name + ", whole on each data rank";
  return shares > 1 ? text("{}, split over {} ranks", name, with_commas(shares))
                    : name + ": no data rank to share it with";
}

}  // namespace

std::string describe_degrees(const megatron::Degrees& degrees) {
  const std::array<std::pair<const char*, int64_t>, 3> factors{
      {{"tensor", degrees.tensor}, {"pipeline", degrees.pipeline}, {"context", degrees.context}}};
  std::string words;
  for (const auto& [name, degree] : factors) words += degree > 1 ? text("{} {} x ", name, degree) : "";
  words += text("data {}", with_commas(degrees.data));
  if (degrees.expert > 1) words += text(", experts over {}", degrees.expert);
  if (degrees.chunks > 1) words += text(", {} virtual stages", degrees.chunks);
  return words + (degrees.splits_sequence ? ", sequence parallel" : "");
}

std::vector<StageUse> watch_fullest_stage(Job& job, const Gpu& gpu) {
  std::vector<StageUse> stages;
  if (!job.megatron || job.megatron->degrees.pipeline == 1) return stages;
  for (const megatron::StageRun& run : megatron::distinct_stages(job)) {
    job.stage = run.first;
    const Outcome outcome = run_on(job, gpu);
    stages.push_back({.run = run, .allocated = outcome.peaks.allocated, .resident = outcome.resident});
  }
  job.stage = std::ranges::max_element(stages, {}, &StageUse::allocated)->run.first;
  return stages;
}

std::string describe_megatron(const Job& job) {
  const Options& options = *job.megatron;
  const Recompute& recompute = options.recompute;
  const std::string_view recomputation = is_full(recompute) ? "full" : is_selective(recompute) ? "selective" : "no";
  std::string_view method = job.preference ? "preferences under " : "";
  if (job.grpo) method = job.grpo->distillation ? "distillation under " : "GRPO under ";
  return std::string(method) +
         text("Megatron in {}{}{}, {} micro batches of {} x {} tokens, {} recomputation, {}, on {} GPUs as {}",
              name_of(options.dtype), options.kernels.fp8 ? " and FP8" : "",
              options.adapters ? text(" with LoRA of rank {}", options.adapters->rank) : "",
              with_commas(job.accumulation), job.rows_of(job.batch_size),
              with_commas(job.rows.tokens + job.new_tokens()), recomputation,
              attention_names[static_cast<size_t>(options.kernels.attention)], with_commas(job.parallelism.ranks),
              describe_degrees(options.degrees));
}

std::string describe_megatron_part(const Job& job, const ModelSummary& model, Part part) {
  const Options& options = *job.megatron;
  const megatron::Degrees& degrees = options.degrees;
  const std::string rows = text("{} x {} tokens", job.rows_of(job.batch_size),
                                with_commas((job.rows.tokens + job.new_tokens()) / degrees.context));
  switch (part) {
    case Part::weights:
      return text("{}{:.2f}B parameters, {}{}{}",
                  degrees.tensor * degrees.pipeline * degrees.expert > 1 ? "its share of " : "",
                  static_cast<double>(model.parameters) / 1e9, name_of(options.dtype),
                  job.has_second_model() ? ", and a reference" : "",
                  job.grpo && !job.grpo->judges.empty() ? ", and a teacher" : "");
    case Part::weight_copies: return "in FP8, and transposed";
    case Part::gradients:
      return text("{}, for {}", name_of(options.update.gradients),
                  options.adapters ? "its adapters" : "all of its weights");
    case Part::optimizer: return describe_state(options);
    case Part::activations: {
      const auto runs = megatron::distinct_stages(job);
      const auto run = std::ranges::find_if(runs, [&](const auto& each) { return each.last >= job.stage; });
      return text("{} x {} {}", rows, run->layers * run->in_flight / degrees.chunks,
                  is_full(options.recompute) ? "layers, recomputed" : "layers in flight");
    }
    case Part::attention: return text("scores and masks of {} squared", rows);
    case Part::logits:
      return text("{} x {} vocabulary", rows, with_commas(job.architecture.vocabulary / degrees.tensor));
    case Part::communication: return "buffers of collectives";
    case Part::kv_cache: return "the engine's pool";
    case Part::graphs: return "the engine's, sized from public logs";
    default: return "cuBLAS";
  }
}

std::vector<std::string> megatron_paths(const Job& job) {
  const Options& options = *job.megatron;
  const megatron::Kernels& kernels = options.kernels;
  const megatron::Degrees& degrees = options.degrees;
  const bool has_experts = job.architecture.experts.count > 0;
  const auto& routing = options.routing;
  constexpr std::array contexts{"context ring", "context all to all", "context gathered"};
  constexpr std::array optimizers{"optimizer", "distributed optimizer", "Apex optimizer"};
  const auto rows = std::to_array<std::pair<bool, const char*>>({
      {true, kernels.transformer_engine ? "with Transformer Engine" : "local layers"},
      {true, attention_names[static_cast<size_t>(kernels.attention)]},
      {true, optimizers[static_cast<size_t>(options.update.kind)]},
      {!options.habits.head_shares_dummy_gradient, "before 0.14"},
      {!is_half(options.dtype), "in fp32"},
      {degrees.tensor > 1, "tensor parallelism"},
      {degrees.pipeline > 1, degrees.chunks > 1 ? "interleaved pipeline" : "pipeline"},
      {degrees.context > 1, contexts[static_cast<size_t>(kernels.context)]},
      {options.latent.has_value(), "latent attention"},
      {has_experts,
       routing.pads_to_capacity && routing.grouped && !routing.gathers_tokens ? "padded experts" : "experts"},
      {is_full(options.recompute), "full recomputation"},
      {is_selective(options.recompute), "selective recomputation"},
      {options.adapters.has_value(), "LoRA"},
      {options.draft_layers > 0, "multi-token prediction"},
      {job.architecture.type != "megatron", "from a hub config"},
      {kernels.fp8, "FP8"},
      {kernels.overlaps_tensor_communication, "user buffers"},
      {options.update.precision_aware, "precision-aware optimizer"},
      {options.update.offloaded_share > 0, "optimizer offload"},
  });
  std::vector<std::string> paths;
  for (const auto& [is_taken, name] : rows) {
    if (is_taken) paths.push_back(text("Megatron {}", name));
  }
  return paths;
}

}  // namespace willfit
