#include "scripts/surroundings.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace willfit {
namespace {

constexpr int64_t budget = 1'000'000;

}  // namespace

std::optional<std::string> Surroundings::variable(const std::string& name) const {
  for (const Value::Entry& change : std::views::reverse(request.set)) {
    if (change.key != "env." + name) continue;
    if (change.value.is_null()) return std::nullopt;
    const auto* string = change.value.get<std::string>();
    return string ? *string : change.value.quoted();
  }
  return request.use_environment ? sources.variable(name) : std::nullopt;
}

void Surroundings::assume(const std::string& sentence) {
  if (std::ranges::count(assumptions, sentence) == 0) assumptions.push_back(sentence);
}

void Surroundings::spend(int64_t steps) {
  spent_ += steps;
  if (spent_ > budget) {
    throw NotModelled("the script computes too much to be followed. Give the job's settings as flags after --", script);
  }
}

bool Surroundings::is_hurried() const { return spent_ > budget / 2; }

}  // namespace willfit
