// TRL's trainers in a user's own script, which does not do what TRL's scripts do around them.
#include <array>

#include "frameworks/trl/trl.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

// The defaults are those of 0.8.
struct ScriptHabits {
  bool prepares_wrapped_models = false;  // a PeftModel that it is given
  bool picks_reentrancy = false;
  std::string_view dtype;  // of a model that it is given by name. Empty for transformers' own default
  bool maps_to_cards = false;
};

// From trainer/sft_trainer.py, trainer/utils.py and models/utils.py of each minor release.
// clang-format off
constexpr auto script_rules = std::to_array<VersionRule<ScriptHabits>>({
    {"trl", {0, 22}, [](ScriptHabits& h) { h.prepares_wrapped_models = true; }},
    {"trl", {0, 26}, [](ScriptHabits& h) { h.dtype = "auto"; h.maps_to_cards = true; }},
    {"trl", {0, 27}, [](ScriptHabits& h) { h.dtype = "float32"; h.picks_reentrancy = true; }},
});
// clang-format on

}  // namespace

void follow_script(const Reader& reader, TrlHabits& habits) {
  if (reader.loading == ModelLoading::by_flags) return;
  const Stack& stack = reader.out.stack;
  const std::string_view type = reader.job.architecture.type;
  ScriptHabits own;
  apply_rules<ScriptHabits>(script_rules, stack, type, own);
  const TrainerHabits plain = trainer_habits(stack, type);
  const bool by_trainer = reader.loading == ModelLoading::by_trainer;
  const bool picks_dtype = by_trainer && !own.dtype.empty();

  TrainerHabits& trainer = habits.trainer;
  trainer.dtype_key = plain.dtype_key;
  trainer.dtype = picks_dtype ? own.dtype : plain.dtype;
  trainer.quantized_dtype = picks_dtype ? own.dtype : plain.quantized_dtype;
  trainer.checkpointing_clears_use_cache = false;
  trainer.unpacks_checkpoints = trainer.unpacks_checkpoints && by_trainer;
  if (!own.picks_reentrancy) trainer.reentrant = plain.reentrant;
  habits.straight_to_card = by_trainer && own.maps_to_cards;
  habits.lone_name_is_a_pattern = habits.passes_reentrant_flag_on = false;

  if (reader.settings.is_on("get_peft_model")) {
    habits.upcast = Upcast::none;
    if (!own.prepares_wrapped_models) {
      habits.returns_embeddings_to_bfloat16 = habits.enables_input_gradients = false;
      habits.adapters = TrlHabits::Adapters::as_made;
    }
  }
  if (reader.settings.is_on("prepare_model_for_kbit_training")) habits.upcast = Upcast::all_unquantized;
}

}  // namespace willfit
