#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "estimate/breakdown.h"
#include "estimate/evidence.h"
#include "estimate/need.h"
#include "estimate/stages.h"
#include "frameworks/server.h"

namespace willfit {

// The answer of `check`.
struct Estimate {
  Reading reading;
  Outcome outcome;  // on the given card
  Breakdown peak;
  Basis basis = Basis::source;
  Need need;
  Need host_need;
  Need shm_need;
  Verdict gpu_verdict = Verdict::fits;
  Verdict host_verdict = Verdict::fits;  // also where its RAM is not known
  Verdict shm_verdict = Verdict::fits;   // likewise
  std::optional<int64_t> fits_up_to_tokens;
  std::optional<int64_t> card_index;  // where the cards differ
  std::vector<StageUse> stages;
  std::string summary;
  std::array<std::string, part_names.size()> part_notes;
  std::vector<NeedPart> need_parts;  // see Serving
  std::string outlook;
  std::vector<Finding> findings;

  Verdict verdict() const { return std::max({gpu_verdict, host_verdict, shm_verdict}); }

  // The verdict and the need of a variant of the job, for a finding that says what a change would bring.
  std::string describe_change(const Job& changed) const;
};

// How much of an estimate is worked out. A search needs less than a report.
enum class Depth : uint8_t {
  sketch,   // the verdict from one simulation, which errs towards `fits`
  verdict,  // all of it for a job that fits, and otherwise no findings and no `fits_up_to_tokens`
  full,
};

Estimate estimate_of(Reading reading, Depth depth);

Estimate check(const Request& request, Sources& sources);

}  // namespace willfit
