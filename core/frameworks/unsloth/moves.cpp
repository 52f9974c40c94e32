#include "frameworks/trainer/moves.h"

#include <algorithm>

#include "base/text.h"
#include "models/packing.h"

namespace willfit {
namespace {

// Unsloth's "dynamic" uploads leave some layers in 16 bits, and its plain ones do not.
void offer_plain_upload(Offer& offer) {
  const Loading& loading = offer.job.loading;
  const auto is_in_layers = [](const std::string& name) { return name.find("layers.") != std::string::npos; };
  const auto leaves_layers = [&](const Packing::Rule& rule) {
    return !rule.packs && std::ranges::any_of(rule.modules, is_in_layers);
  };
  const bool is_dynamic =
      loading.share_maybe_unpacked > 0 || (loading.quantization && loading.quantization->checkpoint &&
                                           std::ranges::any_of(loading.quantization->checkpoint->rules, leaves_layers));
  if (!is_dynamic || !offer.reader.request.model.empty()) return;
  const std::string key = offer.name("model_name model_name_or_path");
  std::string name = offer.settings.spelling(key);
  name.erase(0, name.rfind('/') + 1);
  name.resize(std::min(name.size(), name.rfind("-unsloth-bnb-4bit")));
  Move move = giving_up(move_to(key, text("unsloth/{}-bnb-4bit", name)), Sacrifice::precision,
                        "precision: every layer has 4 bits");
  move.label = "the plain 4-bit upload";
  offer.save(noting(move, "See that this upload exists on the hub."));
}

}  // namespace

void offer_unsloth(Offer& offer) {
  const Job& job = offer.job;
  const std::string& checkpointing = offer.names.checkpointing.name;
  offer_free_savings(offer);
  offer_batches(offer);
  offer_checkpointing(offer, move_to(checkpointing, "unsloth"));
  if (job.lora && job.lora->dropout) {
    offer.save(giving_up(move_to("lora_dropout", 0), Sacrifice::precision, "the adapters' dropout"));
  }
  offer_plain_upload(offer);
  offer_small_optimizer(offer);
  Value::Map packed{{"load_in_4bit", true}};
  for (const char* other : {"load_in_8bit", "load_in_16bit"}) {
    if (offer.settings.is_on(other)) packed.push_back({other, false});
  }
  offer_adapters(offer, {{"full_finetuning", false}, {"get_peft_model", true}}, packed, "r");
  if (job.lora) offer.moves.repairs.push_back(move_to("max_lora_rank", job.lora->rank));
  offer_less_data(offer);
}

}  // namespace willfit
