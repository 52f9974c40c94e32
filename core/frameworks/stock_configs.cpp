#include "frameworks/stock_configs.h"

#include <array>

#include "base/text.h"

namespace willfit {
namespace {

struct Stock {
  std::string_view framework;
  std::string_view names;  // without the ending
  std::string_view prefix;
  std::array<std::string_view, 3> settings;  // key=value
};

constexpr std::string_view zero = "zero_optimization.";
constexpr std::string_view auto_sizes =
    "stage=3 reduce_bucket_size=auto stage3_prefetch_bucket_size=auto stage3_param_persistence_threshold=auto "
    "stage3_gather_16bit_weights_on_model_save=true";
constexpr std::string_view axolotl_zero3 =
    "overlap_comm=true sub_group_size=0 stage3_max_live_parameters=0 stage3_max_reuse_distance=0";
constexpr std::string_view swift_buckets = "overlap_comm=false reduce_bucket_size=2e8";
constexpr std::string_view optimizer_offload = "offload_optimizer.device=cpu offload_optimizer.pin_memory=true";
constexpr std::string_view parameter_offload = "offload_param.device=cpu offload_param.pin_memory=true";
constexpr std::string_view both_offloads =
    "offload_optimizer.device=cpu offload_optimizer.pin_memory=true offload_param.device=cpu "
    "offload_param.pin_memory=true";

constexpr std::string_view deepspeed = "distributed_type=DEEPSPEED mixed_precision=bf16";
constexpr std::string_view fsdp =
    "distributed_type=FSDP mixed_precision=bf16 fsdp_config.fsdp_auto_wrap_policy=TRANSFORMER_BASED_WRAP";
constexpr std::string_view prefetches = "fsdp_config.fsdp_backward_prefetch=BACKWARD_PRE";

// Accelerate's files also name a number of processes, which is left to --gpus here.
constexpr std::array stock{
    Stock{"axolotl", "zero1", zero, {"stage=1 overlap_comm=true"}},
    Stock{"axolotl", "zero2", zero, {"stage=2 overlap_comm=true offload_optimizer.device=cpu"}},
    Stock{"axolotl", "zero3 zero3_bf16", zero, {auto_sizes, axolotl_zero3}},
    Stock{"axolotl", "zero3_bf16_cpuoffload_params", zero, {auto_sizes, axolotl_zero3, parameter_offload}},
    Stock{"axolotl", "zero3_bf16_cpuoffload_all", zero, {auto_sizes, axolotl_zero3, both_offloads}},
    Stock{"llamafactory", "ds_z0_config", zero, {"stage=0"}},
    Stock{"llamafactory", "ds_z2_config", zero, {"stage=2"}},
    Stock{"llamafactory", "ds_z2_offload_config", zero, {"stage=2", optimizer_offload}},
    Stock{"llamafactory", "ds_z3_config", zero, {auto_sizes, "overlap_comm=false"}},
    Stock{"llamafactory", "ds_z3_offload_config", zero, {auto_sizes, "overlap_comm=false", both_offloads}},
    Stock{"llamafactory", "fsdp_config", "", {fsdp, prefetches}},
    Stock{"llamafactory", "fsdp_config_offload", "", {fsdp, prefetches, "fsdp_config.fsdp_offload_params=true"}},
    Stock{"llamafactory", "fsdp2_config", "", {fsdp, "fsdp_config.fsdp_version=2"}},
    Stock{"ms-swift", "zero0", zero, {"stage=0", swift_buckets}},
    Stock{"ms-swift", "zero1", zero, {"stage=1", swift_buckets}},
    Stock{"ms-swift", "zero2", zero, {"stage=2", swift_buckets}},
    Stock{"ms-swift", "zero2_offload", zero, {"stage=2", swift_buckets, optimizer_offload}},
    Stock{"ms-swift", "zero3", zero, {auto_sizes, "overlap_comm=false"}},
    Stock{"ms-swift", "zero3_offload", zero, {auto_sizes, "overlap_comm=false", both_offloads}},
    Stock{"vlm-r1", "zero2", zero, {"stage=2 overlap_comm=false reduce_bucket_size=2e8"}},
    Stock{"vlm-r1", "zero3", zero, {auto_sizes}},
    Stock{"vlm-r1", "zero3_offload", zero, {auto_sizes, both_offloads}},
    Stock{"trl", "single_gpu", "", {"distributed_type=NO mixed_precision=bf16"}},
    Stock{"trl", "multi_gpu", "", {"distributed_type=MULTI_GPU mixed_precision=bf16"}},
    Stock{"trl", "zero1 deepspeed_zero1", "", {deepspeed, "deepspeed_config.zero_stage=1"}},
    Stock{"trl", "zero2 deepspeed_zero2", "", {deepspeed, "deepspeed_config.zero_stage=2"}},
    Stock{"trl",
          "zero3 deepspeed_zero3",
          "",
          {deepspeed, "deepspeed_config.zero_stage=3 deepspeed_config.zero3_save_16bit_model=true"}},
    Stock{"trl", "fsdp1", "", {fsdp, prefetches, "fsdp_config.fsdp_forward_prefetch=true"}},
    Stock{"trl", "fsdp2", "", {fsdp, "fsdp_config.fsdp_version=2"}},
};

}  // namespace

std::optional<Document> stock_config(std::string_view framework, const std::string& path) {
  const std::string file = path.substr(path.find_last_of("/\\") + 1);
  for (const Stock& config : stock) {
    const bool of_its_kind = file.ends_with(".json") == (config.prefix == zero);
    if (config.framework != framework || !of_its_kind || !has_word(config.names, file.substr(0, file.rfind('.'))))
      continue;
    Value::Map entries;
    for (const std::string_view settings : config.settings) {
      for (const std::string& setting : split(settings, " ")) {
        const size_t equals = setting.find('=');
        entries.push_back({std::string(config.prefix) + setting.substr(0, equals), setting.substr(equals + 1)});
      }
    }
    return Document{path, entries};
  }
  return std::nullopt;
}

}  // namespace willfit
