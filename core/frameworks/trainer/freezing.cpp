// `requires_grad`: a script's changes to it, in order, as a list of NAME=true and NAME=false.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"
#include "models/parameter_names.h"

namespace willfit {

void read_requires_grad(Reader& reader) {
  Settings& settings = reader.settings;
  const Settings::Setting* given = settings.peek("requires_grad");
  // `true` stands for changes that could not be followed. It is left over, and so listed as not modelled.
  if (!given || !given->known || given->value.is_null() || given->value.get<bool>() || reader.out.model.empty()) return;
  const Named setting = settings.named("requires_grad");
  const std::vector<std::string> changes = settings.words(setting.name);
  if (settings.peek(setting.name)->origin != Provenance::Origin::literal) settings.rewrite(setting.name, true);
  settings.skip(setting.name);
  if (reader.job.lora) return;  // PEFT freezes all of the base afterwards

  const ParameterNames model(reader.job.architecture, reader.job.code);
  std::vector<bool> trains(model.all().size(), true);
  for (const std::string& change : changes) {
    const size_t sign = std::min(change.rfind('='), change.size());
    const std::string name = change.substr(0, sign);
    const std::string value = lower(change.substr(sign));
    if (!has_word("=true =false", value)) {
      throw BadInput(text("requires_grad must list NAME=true or NAME=false, not '{}'", change), setting.where);
    }
    const std::vector<size_t> below = model.below(name == "all" ? "" : name);
    if (below.empty())
      reader.out.unmodelled.push_back(text("requires_grad of {}, which the model lacks ({})", name, setting.where));
    for (const size_t index : below) trains[index] = value == "=true";
  }
  std::vector<std::string> trained;
  for (size_t i = 0; i < trains.size(); ++i) {
    if (trains[i]) trained.push_back(model.all()[i]);
  }
  if (trained.empty()) throw BadInput("requires_grad leaves nothing to train", setting.where);
  if (trained.size() == trains.size()) return;
  std::ranges::sort(trained);
  reader.job.trained_paths = std::move(trained);
}

}  // namespace willfit
