// DeepSpeed's JSON, with the `auto` values that transformers fills in, or Accelerate's few settings in its place.
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"
#include "settings/launcher.h"

namespace willfit {
namespace {

constexpr int64_t most_elements = int64_t{1} << 50;

std::string zero_key(const Settings& settings, std::string_view name) {
  return settings.named(text("deepspeed.zero_optimization.stage3_{0} deepspeed.zero_optimization.{0}", name)).name;
}

// Whether the job uses DeepSpeed at all.
bool find_config(Reader& reader) {
  Settings& settings = reader.settings;
  const bool by_accelerate = lower(settings.spelling("accelerate.distributed_type")) == "deepspeed" ||
                             settings.flag("accelerate.use_deepspeed").value_or(false);
  const std::string own_file = "accelerate.deepspeed_config.deepspeed_config_file";
  const std::string file = by_accelerate && !settings.is_on("deepspeed") ? own_file : "deepspeed";
  reader.out.names.sharding = settings.named(text("{} accelerate.distributed_type accelerate.use_deepspeed", file));
  const bool has_inline = !settings.below("deepspeed").empty();
  if (settings.has(file) && settings.is_on(file)) {
    if (!reader.include(file, "deepspeed") && !has_inline) reader.need("deepspeed.zero_optimization.stage", "STAGE");
    return true;
  }
  if (has_inline || !by_accelerate) return has_inline;
  for (const auto& [inner, own] : {std::pair{"stage", "zero_stage"},
                                   {"offload_optimizer.device", "offload_optimizer_device"},
                                   {"offload_param.device", "offload_param_device"},
                                   {"stage3_gather_16bit_weights_on_model_save", "zero3_save_16bit_model"}}) {
    settings.translate(text("deepspeed.zero_optimization.{}", inner), settings.named(accelerate_key(own)).name);
  }
  if (!settings.has("deepspeed.zero_optimization.stage")) settings.rewrite("deepspeed.zero_optimization.stage", 2);
  return true;
}

bool offloads(Settings& settings, std::string_view what, std::string_view old_name, bool& pins) {
  const Named device = settings.named(text("deepspeed.zero_optimization.offload_{}.device", what));
  const auto place = settings.choice(device.name, "none cpu nvme");
  if (place == "nvme") throw NotModelled("offloading to NVMe is not modelled yet", device.where);
  pins = settings.flag(text("deepspeed.zero_optimization.offload_{}.pin_memory", what)).value_or(pins);
  return settings.flag(zero_key(settings, old_name)).value_or(false) || place == "cpu";
}

void read_sizes(Settings& settings, int64_t hidden, Zero& zero) {
  const auto size = [&](std::string_view name, int64_t& elements, std::optional<int64_t> automatic = {}) {
    const std::string key = zero_key(settings, name);
    if (automatic && settings.spelling(key) == "auto") {
      elements = *automatic;
    } else if (const auto number = settings.number(key)) {
      // Configs write 0.9 x 4096 x 4096 out, fraction and all.
      settings.rewrite(key, std::floor(*number));
      elements = settings.count(key, 0, most_elements).value_or(elements);
    }
  };
  size("reduce_bucket_size", zero.reduce_bucket, hidden * hidden);
  size("prefetch_bucket_size", zero.prefetch_bucket, hidden * hidden * 9 / 10);
  size("param_persistence_threshold", zero.persistence_threshold, 10 * hidden);
  size("max_live_parameters", zero.max_live);
  size("max_reuse_distance", zero.max_reuse_distance);
  size("sub_group_size", zero.sub_group);
}

DType read_dtype(Reader& reader) {
  for (const auto& [key, dtype] : {std::pair{"deepspeed.bf16.enabled", DType::bfloat16},
                                   {"deepspeed.bfloat16.enabled", DType::bfloat16},
                                   {"deepspeed.fp16.enabled", DType::float16}}) {
    if (reader.settings.spelling(key) != "auto" && reader.settings.flag(key).value_or(false)) return dtype;
  }
  return reader.job.autocast.value_or(DType::float32);
}

// DeepSpeed's own Adam, fused or on the host, has two fp32 states and no temporaries.
void read_optimizer(Reader& reader, Zero& zero) {
  Settings& settings = reader.settings;
  const std::string key = "deepspeed.optimizer.type";
  const auto type = settings.word(key);
  if (type && !has_word("adam adamw", lower(*type))) {
    throw NotModelled(text("DeepSpeed's optimizer {} is not modelled yet", *type), settings.named(key).where);
  }
  zero.reference_has_optimizer = type && zero.stage == 3;
  OptimizerKind& kind = reader.job.optimizer.kind;
  if (zero.offloads_optimizer && (uses_bitsandbytes(kind) || kind >= OptimizerKind::torchao_8bit)) {
    reader.report({.code = "offload-replaces-optimizer",
                   .severity = Severity::warning,
                   .settings = {reader.out.names.optimizer,
                                settings.named("deepspeed.zero_optimization.offload_optimizer.device")},
                   .message = text("With the optimizer offloaded, {} is replaced by fp32 Adam on the host.",
                                   reader.out.names.optimizer.name),
                   .fix = "Nothing is lost on the card. For 8-bit state, turn the offload off."});
  }
  zero.has_own_adam = type.has_value();
  if (type || zero.offloads_optimizer) kind = OptimizerKind::adamw_fused;
  if (type && !zero.offloads_optimizer && settings.flag("deepspeed.optimizer.params.torch_adam").value_or(false)) {
    kind = OptimizerKind::adamw_foreach;
    zero.has_own_adam = false;
  }
}

}  // namespace

bool read_deepspeed(Reader& reader, const TrainerHabits& habits) {
  if (!find_config(reader)) return false;
  Settings& settings = reader.settings;
  Job& job = reader.job;
  reader.stop_if_missing();
  Zero zero = habits.zero;
  const Named stage = settings.named("deepspeed.zero_optimization.stage");
  zero.stage = static_cast<int>(settings.count(stage.name, 0, 3).value_or(0));
  zero.dtype = read_dtype(reader);
  zero.overlaps = settings.flag(zero_key(settings, "overlap_comm")).value_or(zero.stage == 3);
  zero.offloads_optimizer = offloads(settings, "optimizer", "cpu_offload", zero.pins_optimizer) && zero.stage > 0;
  zero.offloads_parameters = offloads(settings, "param", "cpu_offload_param", zero.pins_parameters) && zero.stage == 3;
  zero.contiguous_gradients = settings.flag(zero_key(settings, "contiguous_gradients")).value_or(true) ||
                              (zero.offloads_optimizer && zero.stage < 3);
  for (const char* name : {"gather_16bit_weights_on_model_save", "gather_fp16_weights_on_model_save"}) {
    zero.gathers_to_save = settings.flag(zero_key(settings, name)).value_or(zero.gathers_to_save);
  }
  read_sizes(settings, job.architecture.hidden, zero);
  read_optimizer(reader, zero);
  check_deepspeed(reader, zero);

  // A quantised model skips zero.Init.
  const bool shards_at_once =
      settings.flag(settings.named("zero3_init_flag accelerate.deepspeed_config.zero3_init_flag").name).value_or(true);
  if (zero.stage == 3)
    job.loading.place = shards_at_once && !job.loading.quantization ? Loading::Place::shards : Loading::Place::host;
  job.autocast.reset();  // the engine casts the weights instead
  job.parallelism.kind = zero;
  return true;
}

}  // namespace willfit
