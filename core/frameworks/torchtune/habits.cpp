#include <array>

#include "frameworks/torchtune/torchtune.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

constexpr auto tune_rules = std::to_array<VersionRule<TuneHabits>>({
    {"torch", {2, 5}, [](TuneHabits& h) { h.has_flex_attention = true; }},
    {"torchtune",
     {0, 3},
     [](TuneHabits& h) {
       h.has_fsdp2 = h.compiles_loss = h.scores_with_temperature = true;
       h.shifts_logits = h.caps_rows_in_dataset = false;
     }},
    {"torchtune", {0, 3, 1}, [](TuneHabits& h) { h.long_llamas_share_rope = true; }},
    {"torchtune", {0, 5}, [](TuneHabits& h) { h.has_builtin_norm = true; }},
    {"torchtune", {0, 6}, [](TuneHabits& h) { h.others_share_rope = true; }},
});

}  // namespace

TuneHabits tune_habits(const Stack& stack) {
  TuneHabits habits;
  apply_rules<TuneHabits>(tune_rules, stack, {}, habits);
  if (!habits.compiles_loss) habits.has_flex_attention = false;  // 0.2 does not call it
  return habits;
}

}  // namespace willfit
