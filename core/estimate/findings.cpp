#include "estimate/findings.h"

#include <algorithm>
#include <array>

namespace willfit {
namespace {

struct Registered {
  enum Jobs : uint8_t { transformers = 1, megatron = 2, server = 4, turns = 8, recipe = 16, any = 31 };

  const Rule* rule;
  int jobs;
};

constexpr auto rules = [] {
  using enum Registered::Jobs;
  return std::array{
#define WILLFIT_RULE(rule, jobs) Registered{&(rule), (jobs)},
#include "estimate/findings.def"
#undef WILLFIT_RULE
  };
}();

Registered::Jobs kind_of_job(const Reading& reading) {
  if (reading.server) return Registered::server;
  if (reading.job.recipe) return Registered::recipe;
  if (reading.job.turns) return Registered::turns;
  return reading.job.megatron ? Registered::megatron : Registered::transformers;
}

}  // namespace

std::vector<Finding> find_all(const Estimate& estimate) {
  std::vector<Finding> found;
  for (const auto& [rule, jobs] : rules) {
    if (jobs & kind_of_job(estimate.reading)) rule->find(estimate, found);
  }
  std::ranges::stable_sort(found, {}, &Finding::severity);
  return found;
}

}  // namespace willfit
