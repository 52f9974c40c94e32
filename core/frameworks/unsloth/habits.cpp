// From models/rl.py, rl_replacements.py and llama.py of unsloth, and vllm_utils.py of unsloth_zoo. About one release a
// month was compared, so a change may have come some weeks before its row.
#include <array>

#include "frameworks/unsloth/unsloth.h"
#include "frameworks/version_rule.h"

namespace willfit {
namespace {

using H = UnslothHabits;
constexpr std::string_view rounding = "expandable_segments:True,roundup_power2_divisions:[32:256,64:128,256:64,>:32]";

// clang-format off
constexpr auto rules = std::to_array<VersionRule<H>>({
    {"unsloth", {2024, 11, 8}, [](H& h) { h.loss = Loss::Kind::cut; h.allocator = rounding; }},
    {"unsloth", {2024, 12, 5}, [](H& h) { h.whole_logits_up_to = 1024; }},
    {"unsloth", {2025, 1},     [](H& h) { h.keeps_offload_buffer = h.shares_rope_tables = true; }},
    {"unsloth", {2025, 2},     [](H& h) { h.has_trainer_defaults = h.has_grpo = h.keeps_unpacking_buffer = true; }},
    {"unsloth", {2025, 6},     [](H& h) { h.beta = 0.001; h.model_length_wins = true; }},
    {"unsloth", {2025, 8},     [](H& h) { h.loss = Loss::Kind::adaptive; }},
    {"unsloth", {2025, 10, 9}, [](H& h) { h.leaves_sleep_to_trl = true; }},
    {"unsloth", {2025, 10, 10}, [](H& h) { h.whole_logits_up_to = 0; }},
    {"unsloth", {2025, 10, 12}, [](H& h) { h.scores_old_policy_with_engine = true; }},
    {"unsloth", {2025, 11, 2}, [](H& h) { h.leaves_sleep_to_trl = false; }},
    {"unsloth", {2025, 11, 4}, [](H& h) { h.batch_rule_counts_whole_step = true; }},
    {"unsloth", {2026, 1, 3},  [](H& h) { h.grpo_head = Grpo::Head::chunked; }},

    {"unsloth_zoo", {2025, 3, 13},  [](H& h) { h.takes_over_gemma3_loss = true; }},
    {"unsloth_zoo", {2025, 9, 7},   [](H& h) { h.standby = H::Standby::at_least_90; }},
    {"unsloth_zoo", {2025, 10, 9},  [](H& h) { h.standby = H::Standby::at_least_80; }},
    {"unsloth_zoo", {2025, 10, 10}, [](H& h) { h.standby = H::Standby::by_card; }},
    {"unsloth_zoo", {2025, 11, 4},  [](H& h) { h.standby_can_be_overridden = true; }},
    {"unsloth_zoo", {2025, 11, 6},  [](H& h) { h.standby_spares_new_engine = h.engine_takes_few_sequences = true; }},
    {"unsloth_zoo", {2026, 1, 4},   [](H& h) { h.standby_lowers_too = true; }},
    {"unsloth_zoo", {2026, 8, 13},  [](H& h) { h.standby = H::Standby::by_card_later; }},
});
// clang-format on

}  // namespace

UnslothHabits unsloth_habits(const Stack& stack) {
  UnslothHabits habits;
  apply_rules<H>(rules, stack, "", habits);
  return habits;
}

}  // namespace willfit
