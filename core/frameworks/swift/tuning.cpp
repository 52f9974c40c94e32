// pipelines/train/tuner.py, and arguments/tuner_args.py.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/swift/swift.h"
#include "models/blocks/vision.h"
#include "models/parameter_names.h"

namespace willfit {
namespace {

struct FrozenParts {
  bool language = false;
  bool tower = true;
  bool projector = true;

  bool holds(std::string_view path) const {
    if (!is_vision(path)) return language;
    return is_projector(path) ? projector : tower;
  }
};

FrozenParts read_frozen_parts(Reader& reader) {
  Settings& settings = reader.settings;
  return {.language = settings.flag("freeze_llm").value_or(false) && reader.job.architecture.vision,
          .tower = settings.flag("freeze_vit").value_or(true),
          .projector = settings.flag("freeze_aligner").value_or(true)};
}

void read_swift_targets(Reader& reader, const TrainerHabits& trainer, Lora& lora) {
  Settings& settings = reader.settings;
  const Named setting = reader.out.names.lora_targets =
      settings.named(settings.has("target_regex") ? "target_regex" : "target_modules");
  std::vector<std::string> targets = settings.words(setting.name);
  settings.skip("target_modules");
  lora.all_linear = targets.empty() || std::erase(targets, "all-linear") > 0;
  std::ranges::replace(targets, std::string("all-embedding"), std::string("embed_tokens"));
  set_lora_targets(reader, trainer, targets, lora);
}

void read_swift_lora(Reader& reader, const TrainerHabits& trainer, const FrozenParts& frozen) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  Lora lora = trainer.lora;
  lora.all_linear_covers_fused_experts = false;  // it lists the model's nn.Linear modules itself
  lora.rank = settings.count("lora_rank", 1, 1 << 16).value_or(8);
  lora.dropout = settings.number("lora_dropout").value_or(0.05) > 0;
  lora.decomposes = settings.flag("use_dora").value_or(false);
  lora.target_parameters = settings.words("target_parameters");
  lora.modules_to_save = settings.words("modules_to_save");
  std::ranges::replace(lora.modules_to_save, std::string("all-embedding"), std::string("embed_tokens"));
  if (std::erase(lora.modules_to_save, "all-norm") > 0) {
    reader.out.unmodelled.push_back(text("all-norm ({})", settings.named("modules_to_save").where));
  }
  reader.out.names.lora_dropout = settings.named("lora_dropout");
  read_swift_targets(reader, trainer, lora);
  lora.skips_vision = lora.all_linear && frozen.tower;
  lora.skips_language = lora.all_linear && frozen.language;
  job.lora = lora;
  read_saved_adapter(reader, trainer, "adapters");
  if (job.lora && job.architecture.scores > 0) job.lora->modules_to_save.emplace_back("score");

  // The other ways to start an adapter decompose each weight, or run the model.
  const std::string start = lower(settings.spelling("init_weights"));
  if (!start.empty() && !has_word("true false gaussian", start)) reader.leave_out(settings.named("init_weights"));
  const std::string dtype = settings.loose_choice("lora_dtype", "bfloat16 float16 float32");
  if (dtype == "bfloat16") job.loading.trained_dtype = DType::bfloat16;
  // It widens whatever would train in float16.
  if (dtype.starts_with("float") || (dtype.empty() && job.loading.dtype == DType::float16)) {
    job.loading.trained_dtype = DType::float32;
  }
}

void read_swift_freezing(Reader& reader, const FrozenParts& frozen) {
  Settings& settings = reader.settings;
  const double ratio = settings.number("freeze_parameters_ratio").value_or(0);
  const bool freezes_all = ratio >= 1;
  if (ratio > 0 && !freezes_all) reader.leave_out(settings.named("freeze_parameters_ratio"));
  if (!reader.job.architecture.vision && !freezes_all && !settings.has("freeze_parameters")) return;
  const ParameterNames model(reader.job.architecture, reader.job.code);
  std::vector<bool> trains;
  for (const std::string& name : model.all()) trains.push_back(!freezes_all && !frozen.holds(name));
  for (const bool trained : {false, true}) {
    for (const std::string& prefix : settings.words(trained ? "trainable_parameters" : "freeze_parameters")) {
      for (const size_t index : model.below(prefix)) trains[index] = trained;
    }
  }
  std::vector<std::string> names;
  for (size_t i = 0; i < trains.size(); ++i) {
    if (trains[i]) names.push_back(model.all()[i]);
  }
  if (names.empty()) {
    throw BadInput("the freeze settings leave nothing to train",
                   settings.named("freeze_llm freeze_parameters freeze_parameters_ratio").where);
  }
  std::ranges::sort(names);
  if (names.size() < trains.size()) reader.job.trained_paths = std::move(names);
}

}  // namespace

void read_swift_tuning(Reader& reader, const SwiftJob& swift, const TrainerHabits& trainer) {
  const FrozenParts frozen = read_frozen_parts(reader);
  if (swift.has_adapters) {
    read_swift_lora(reader, trainer, frozen);
    return;
  }
  for (const char* key : {"lora_rank", "lora_dropout", "target_modules"}) reader.settings.skip(key);
  read_swift_freezing(reader, frozen);
}

}  // namespace willfit
