// An adapter that PEFT has saved, and that a job loads onto its base model.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"
#include "models/config.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

// The last of several is the one that trains.
std::optional<Document> named_adapter(Reader& reader, std::string_view key) {
  const Settings::Setting* setting = reader.settings.peek(key);
  if (!setting || (setting->known && !reader.settings.is_on(key))) return reader.adapter;
  reader.settings.skip(key);
  const auto names = split(setting->known ? join(reader.settings.words(key), ",") : "", ",");
  auto found = names.empty() ? std::nullopt : find_adapter(names.back(), reader.sources);
  if (!found && !reader.job.trains && !reader.job.merges_adapters) {
    reader.assume(text("The adapter at {} could not be found, and is not counted.", setting->where));
  }
  return found;
}

}  // namespace

bool read_saved_adapter(Reader& reader, const TrainerHabits& habits, std::string_view key) {
  const auto document = named_adapter(reader, key);
  if (!document || reader.out.model.empty()) return false;
  if (!document->content.get<Value::Map>()) throw BadInput("an adapter's config must be a JSON object", document->name);
  const ModelConfig config(document->content, document->name);
  if (const std::string type = config.word("peft_type", "LORA"); type != "LORA") {
    throw NotModelled(text("an adapter of the type {} is not modelled yet. Only LoRA and DoRA are", type),
                      config.where("peft_type"));
  }
  Lora lora = habits.lora;
  lora.rank = config.size("r", 8, 1 << 16);
  lora.dropout = config.number("lora_dropout", 0) > 0;
  lora.decomposes = config.flag("use_dora", false);
  lora.modules_to_save = config.names("modules_to_save");
  lora.target_parameters = config.names("target_parameters");
  for (const char* other : {"rank_pattern", "layers_to_transform", "exclude_modules", "trainable_token_indices"}) {
    const Value* value = document->content.find(other);
    const bool is_empty = !config.has(other) || (value->get<Value::Map>() && value->get<Value::Map>()->empty());
    if (!is_empty) reader.out.unmodelled.push_back(text("{} ({})", other, config.where(other)));
  }
  Reading::Names& names = reader.out.names;
  names.lora_dropout = {"lora_dropout", config.where("lora_dropout")};
  names.lora_targets = {"target_modules", config.where("target_modules")};
  set_lora_targets(reader, habits, config.names("target_modules"), lora);
  lora.is_saved = true;
  reader.job.lora = lora;
  reader.assume(text("The adapter's rank, {}, and its targets are those of {}.", lora.rank, document->name));
  return true;
}

}  // namespace willfit
