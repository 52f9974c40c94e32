#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {

// Trainer leaves a model that lies on several cards where it is.
bool read_device_map(Reader& reader) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("device_map model_init_kwargs.device_map");
  const std::string name = settings.spelling(setting.name);
  if (name.empty()) return false;
  if (has_word("sequential balanced_low_0", name))
    throw NotModelled(text("the device map {} is not modelled yet", name), setting.where);
  Job& job = reader.job;
  job.loading.place = Loading::Place::card;
  if (!has_word("auto balanced", name) || reader.out.cards.size() == 1) return false;
  if (job.parallelism.ranks > 1) {
    reader.refuse(setting,
                  "Accelerate refuses a model that is spread by a device map when there are several processes.",
                  "Start the script with python, or remove the device map.");
    return false;
  }
  DeviceMap map;
  for (const Gpu& gpu : reader.out.cards) {
    const int64_t free = std::max<int64_t>(gpu.capacity - gpu.in_use - from_gib(gpu.context.usual), 0);
    map.free_bytes.push_back(job.loading.quantization ? free / 10 * 9 : free);  // transformers leaves room to quantise
  }
  job.parallelism.kind = map;
  reader.out.names.sharding = setting;
  return true;
}

void read_sharding(Reader& reader, const TrainerHabits& habits) {
  Settings& settings = reader.settings;
  Parallelism& parallelism = reader.job.parallelism;
  const Named kind = settings.named("accelerate.distributed_type");
  const std::string type =
      settings.loose_choice(kind.name, "NO MULTI_GPU FSDP DEEPSPEED MEGATRON_LM MULTI_CPU MULTI_NPU MULTI_XPU XLA");
  if (!type.empty() && !has_word("no multi_gpu fsdp deepspeed", type)) {
    throw NotModelled(text("the distributed_type {} is not modelled", type), kind.where);
  }
  const auto megabytes = settings.count("ddp_bucket_cap_mb", 1, 1 << 20);
  if (read_deepspeed(reader, habits)) {
    if (settings.is_on("fsdp") || settings.is_on("fsdp_config")) {
      reader.refuse(settings.named("fsdp fsdp_config"), "DeepSpeed and FSDP cannot be used together.",
                    "Remove one of them.");
    }
    return;
  }
  if (read_fsdp(reader, habits) || read_device_map(reader)) return;
  parallelism.kind = Replicas{.bucket_bytes = megabytes.value_or(25) * MiB};
  if (reader.is_launched || reader.out.cards.size() == 1) return;
  throw NotModelled(
      text("without a launcher Trainer spreads a batch over the {0} cards with DataParallel, which is not modelled. "
           "Start it with torchrun --nproc_per_node {0}, or put CUDA_VISIBLE_DEVICES=0 before it. If the script "
           "spreads the model, add --set device_map=auto",
           reader.out.cards.size()),
      "the command");
}

}  // namespace willfit
