#pragma once

#include <span>
#include <string_view>

#include "base/text.h"
#include "settings/stack.h"

namespace willfit {

// "From this release on, that changes." A reader's table of these is all that it knows about versions.
template <typename Habits>
struct VersionRule {
  std::string_view package;
  Version since;
  void (*apply)(Habits&);
  std::string_view model_types = {};  // empty for all
};

// Rows apply in order, so a later row of the table overrides an earlier one.
template <typename Habits>
void apply_rules(std::span<const VersionRule<Habits>> rules, const Stack& stack, std::string_view model_type,
                 Habits& habits) {
  for (const auto& rule : rules) {
    const bool for_model = rule.model_types.empty() || has_word(rule.model_types, model_type);
    if (for_model && stack[rule.package].version >= rule.since) rule.apply(habits);
  }
}

}  // namespace willfit
