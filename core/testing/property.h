#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>
#include <sstream>

namespace willfit::testing {

// The sanitizers make a case ten times slower, so scripts/sanitize sets WILLFIT_CASES_PERCENT.
inline int share_of(int cases) {
  const char* percent = std::getenv("WILLFIT_CASES_PERCENT");
  return percent ? 1 + cases * std::stoi(percent) / 100 : cases;
}

// Checks a property on the same cases in every run, and shrinks one that fails.
template <typename Property>
void for_all(int cases, Property property) {
  const rc::detail::TestParams parameters = [&] {
    rc::detail::TestParams seeded;
    seeded.seed = 20240101;
    seeded.maxSuccess = share_of(cases);
    return seeded;
  }();
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters);
  if (result.template is<rc::detail::SuccessResult>()) return;
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  FAIL() << message.str();
}

// From `least` to `most`, whatever size RapidCheck is at.
inline int64_t any_from(int64_t least, int64_t most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

}  // namespace willfit::testing
