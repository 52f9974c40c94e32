#pragma once

#include <optional>
#include <string>
#include <vector>

#include "estimate/breakdown.h"
#include "estimate/evidence.h"
#include "estimate/need.h"

namespace willfit {

enum class Severity : uint8_t { error, warning, note };

struct Finding {
  std::string_view code;
  Severity severity = Severity::note;
  std::vector<Named> settings;  // the first one that has a place gives the finding's
  std::string message;
  std::string fix;
};

// The answer of `check`.
struct Estimate {
  Reading reading;
  Outcome outcome;  // on the given card
  Breakdown peak;
  Basis basis = Basis::source;
  Need need;
  Verdict verdict = Verdict::fits;
  std::optional<int64_t> fits_up_to_tokens;
  std::vector<Finding> findings;

  // The verdict and the need of a variant of the job, for a finding that says what a change would bring.
  std::string describe_change(const Job& changed) const;
};

Estimate check(const Request& request, Sources& sources);

}  // namespace willfit
