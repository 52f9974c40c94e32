// train/trainer_utils.py, train/sft/trainer.py and hparams/parser.py.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/llama_factory/llama_factory.h"
#include "models/blocks/vision.h"

namespace willfit {
namespace {

void read_projection(Reader& reader, const std::string& name, OptimizerKind kind) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  const Named setting = settings.named("use_" + name);
  const Named by_layer = settings.named(name + "_layerwise");
  if (!is_plain_adam(job.optimizer.kind)) reader.leave_out(settings.named("optim"));
  job.optimizer = {.kind = kind, .rank = settings.count(name + "_rank", 1, 1 << 16).value_or(16)};
  for (const auto& [key, usual] : {std::pair{"_target", "all"}, {"_proj_type", "std"}, {"_proj", "random"}}) {
    if (settings.spelling(name + key) != usual && settings.has(name + key))
      reader.leave_out(settings.named(name + key));
  }
  if (job.lora) reader.refuse(setting, "LLaMA-Factory refuses it with LoRA.", "Set finetuning_type to full.");
  if (job.parallelism.as<Zero>()) reader.refuse(setting, "LLaMA-Factory refuses it under DeepSpeed.", "Use DDP.");
  if (!settings.flag(by_layer.name).value_or(false)) return;
  if (job.parallelism.ranks > 1 || job.accumulation > 1) {
    reader.refuse(by_layer, "Steps inside backward work only on one GPU, and without accumulation.", "Turn it off.");
    return;
  }
  job.optimizer.steps_in_backward = true;
}

// The layers take turns. The first takes most, since backward then passes through all.
void read_blocks(Reader& reader) {
  Job& job = reader.job;
  if (reader.settings.choice("badam_mode", "layer ratio") == "ratio") {
    throw NotModelled("BAdam by ratio is not modelled yet", reader.settings.named("badam_mode").where);
  }
  const auto* zero = job.parallelism.as<Zero>();
  if (job.parallelism.ranks > 1 && (!zero || zero->stage != 3)) {
    reader.refuse(reader.settings.named("use_badam"), "On several GPUs BAdam needs ZeRO-3.", "Use that, or one GPU.");
  }
  if (!zero) job.optimizer = {.kind = OptimizerKind::block_adam};
  if (reader.out.model.empty() || job.lora) return;
  std::vector<std::string> paths = module_paths(job.architecture, job.code);
  std::erase_if(paths,
                [](const std::string& path) { return is_vision(path) || path.find(".0.") == std::string::npos; });
  job.trained_paths = paths;
  job.inputs_require_grad = true;
}

}  // namespace

void read_factory_optimizer(Reader& reader) {
  Settings& settings = reader.settings;
  const auto uses = [&](const std::string& name) {
    if (!settings.flag("use_" + name).value_or(false)) return false;
    reader.out.names.optimizer = settings.named("use_" + name);
    return true;
  };
  if (uses("muon")) reader.job.optimizer = {.kind = OptimizerKind::muon};
  if (uses("adam_mini")) reader.job.optimizer = {.kind = OptimizerKind::adam_mini};
  if (uses("badam")) read_blocks(reader);
  if (uses("apollo")) read_projection(reader, "apollo", OptimizerKind::apollo);
  if (uses("galore")) read_projection(reader, "galore", OptimizerKind::galore);
}

// train/fp8_utils.py. Its setting for FSDP's gathers is only logged.
void read_factory_fp8(Reader& reader) {
  Settings& settings = reader.settings;
  const std::string backend = settings.word("fp8_backend").value_or("auto");
  if (!settings.flag("fp8").value_or(false)) return;
  if (!has_word("auto torchao", backend) || reader.job.parallelism.as<Zero>()) {
    throw NotModelled("fp8 is modelled only with torchao, and not under DeepSpeed", settings.named("fp8").where);
  }
  reader.job.rounding = Rounding::float8;
}

void read_factory_loss(Reader& reader) {
  Loss::Weighting& weighting = reader.job.loss.weighting;
  if (reader.settings.flag("use_asft_loss").value_or(false)) weighting = Loss::Weighting::anchored;
  if (reader.settings.flag("use_eaft_loss").value_or(false)) weighting = Loss::Weighting::entropy;
  if (reader.settings.flag("use_dft_loss").value_or(false)) weighting = Loss::Weighting::probability;
}

}  // namespace willfit
