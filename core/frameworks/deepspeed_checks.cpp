#include "base/text.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

constexpr std::string_view prefix = "deepspeed.zero_optimization.";

// The fields of runtime/zero/config.py and offload_config.py, in any release from 0.15 to 0.20.
constexpr std::string_view zero_keys =
    "allgather_bucket_size allgather_partitions compute_grad_norm contiguous_gradients cpu_offload cpu_offload_param "
    "cpu_offload_use_pin_memory elastic_checkpoint enable_sanity_checks ignore_unused_parameters leaf_module "
    "legacy_stage1 load_from_fp32_weights log_trace_cache_warnings memory_efficient_linear "
    "mics_hierarchical_params_gather mics_shard_size offload_optimizer offload_param overlap_comm "
    "override_module_apply "
    "parameter_alignment pipeline_loading_checkpoint reduce_bucket_size reduce_scatter reflow "
    "retain_gpu_grad_partition_until_step round_robin_gradients save_muon_momentum_buffer_in_memory stage "
    "stage3_gather_fp16_weights_on_model_save sub_group_size use_multi_rank_bucket_allreduce zenflow "
    "zero_hpz_partition_size zero_quantized_gradients zero_quantized_nontrainable_weights zero_quantized_weights "
    "zeropp_loco_param";
// With or without "stage3_".
constexpr std::string_view stage3_keys =
    "allgather_sequential gather_16bit_weights_on_model_save max_live_parameters max_reuse_distance "
    "model_persistence_threshold module_granularity_threshold param_persistence_threshold prefetch_bucket_size "
    "use_all_reduce_for_fetch_params";
constexpr std::string_view parameter_keys = "buffer_count buffer_size device max_in_cpu nvme_path pin_memory";
constexpr std::string_view optimizer_keys =
    "buffer_count cpuadam_cores_perc device fast_init nvme_path pin_memory pipeline_read pipeline_write ratio "
    "super_offload";

void check_keys(Reader& reader) {
  std::string top(zero_keys);
  for (const std::string& key : split(stage3_keys, " ")) top += text(" stage3_{0} {0}", key);
  std::string last;
  for (const Settings::Setting& setting : reader.settings.below(prefix.substr(0, prefix.size() - 1))) {
    const auto path = split(setting.name.substr(prefix.size()), ".");
    if (path.empty()) continue;
    const bool in_offload = path.size() > 1 && has_word("offload_param offload_optimizer", path[0]);
    const std::string_view known = !in_offload ? top : path[0] == "offload_param" ? parameter_keys : optimizer_keys;
    const std::string& key = path[in_offload ? 1 : 0];
    if (has_word(known, key)) continue;
    reader.settings.skip(setting.name);
    if (std::exchange(last, key) == key) continue;
    const bool is_block = !in_offload && path.size() == 2 && !setting.block_where.empty();
    const std::string hint = did_you_mean(key.starts_with("offload_param") ? "offload_param" : key, split(known, " "));
    reader.report({.code = "deepspeed-unknown-key",
                   .severity = Severity::error,
                   .settings = {{in_offload ? setting.name : std::string(prefix) + key,
                                 is_block ? setting.block_where : setting.where}},
                   .message = text("DeepSpeed refuses the unknown ZeRO key {}.", key),
                   .fix = hint.empty() ? "Remove it." : std::string(trim(hint))});
  }
}

// transformers' integrations/deepspeed.py: fill_match.
void check_batch(Reader& reader) {
  Settings& settings = reader.settings;
  const Job& job = reader.job;
  const auto require = [&](const std::string& name, double expected, const std::string& source) {
    const Named setting = settings.named("deepspeed." + name);
    if (settings.spelling(setting.name) == "auto") return;
    const auto given = settings.number(setting.name);
    if (!given || *given == expected) return;
    reader.report(
        {.code = "deepspeed-mismatch",
         .severity = Severity::error,
         .settings = {setting},
         .message = text("DeepSpeed's {} is {}, and {} is {}. Trainer stops at that.", name, *given, source, expected),
         .fix = "Set it to auto."});
  };
  const auto batch = static_cast<double>(job.batch_size);
  const auto accumulation = static_cast<double>(job.accumulation);
  require("train_micro_batch_size_per_gpu", batch, reader.out.names.batch_size.name);
  require("gradient_accumulation_steps", accumulation, "the job's");
  require("train_batch_size", batch * accumulation * static_cast<double>(job.parallelism.ranks),
          "batch x accumulation x GPUs");
  require("gradient_clipping", settings.number("max_grad_norm").value_or(1), "max_grad_norm");
}

void check_savings(Reader& reader, const Zero& zero) {
  const Settings& settings = reader.settings;
  const Named parameters = settings.named(text("{}offload_param.device", prefix));
  if (zero.stage < 3 && reader.settings.spelling(parameters.name) == "cpu") {
    reader.ignore(parameters, "Only ZeRO stage 3 offloads parameters.", "Remove it, or use stage 3.");
  }
  const Named device = settings.named(text("{}offload_optimizer.device", prefix));
  if (zero.stage == 0 && reader.settings.spelling(device.name) == "cpu") {
    reader.ignore(device, "Stage 0 offloads nothing.", "Remove it, or use stage 2.");
  }
  for (const char* key : {"reduce_bucket_size", "sub_group_size", "max_reuse_distance", "stage3_max_reuse_distance"}) {
    const Named size = settings.named(text("{}{}", prefix, key));
    if (zero.stage == 0 && settings.has(size.name) && reader.settings.spelling(size.name) != "auto") {
      reader.ignore(size, "It belongs to ZeRO, which stage 0 leaves off.", "Remove it, or set a stage.");
    }
  }
  if (zero.stage == 0 || reader.job.parallelism.ranks > 1 || zero.offloads_optimizer || zero.offloads_parameters)
    return;
  reader.report(
      {.code = "nothing-to-shard",
       .severity = Severity::warning,
       .settings = {device.where.empty() ? reader.out.names.sharding : device, reader.out.names.sharding},
       .message = text("On one GPU ZeRO-{} has no one to share with, and {}, so it saves nothing.", zero.stage,
                       device.where.empty() ? "nothing is offloaded" : "the offload device is none"),
       .fix = text("Set {} to cpu.", device.name)});
}

}  // namespace

void check_deepspeed(Reader& reader, const Zero& zero) {
  check_keys(reader);
  check_batch(reader);
  check_savings(reader, zero);
}

}  // namespace willfit
