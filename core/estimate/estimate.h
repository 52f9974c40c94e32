#pragma once

#include <optional>
#include <string>
#include <vector>

#include <algorithm>
#include "estimate/breakdown.h"
#include "estimate/evidence.h"
#include "estimate/ideas.h"
#include "estimate/need.h"

namespace willfit {

// The answer of `check`.
struct Estimate {
  Reading reading;
  Outcome outcome;  // on the given card
  Breakdown peak;
  Basis basis = Basis::source;
  Need need;
  Need host_need;
  Verdict gpu_verdict = Verdict::fits;
  Verdict host_verdict = Verdict::fits;  // also where its RAM is not known
  std::optional<int64_t> fits_up_to_tokens;
  std::vector<Finding> findings;
  std::optional<Ideas> ideas;  // only on request

  Verdict verdict() const { return std::max(gpu_verdict, host_verdict); }

  // The verdict and the need of a variant of the job, for a finding that says what a change would bring.
  std::string describe_change(const Job& changed) const;
};

Estimate check(const Request& request, Sources& sources);

}  // namespace willfit
