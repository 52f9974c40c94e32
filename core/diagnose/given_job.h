#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/dimensions.h"
#include "diagnose/rules.h"
#include "estimate/estimate.h"

namespace willfit {

// The job that comes with a log, as far as it can be read. The log stands in for cards that were not named.
class GivenJob {
 public:
  // `clues` may be null.
  GivenJob(Request asked, const Clues* clues, Sources& sources);

  // A model alone is not a job: `check` would take it for plain generation.
  bool is_given() const;
  // Makes the estimate again, after a change to the request.
  void check(Sources& sources);
  // Of the model that the request, an unread job or the log names, or of a config in the log.
  Dimensions dimensions(const Log& log, Sources& sources);
  // The options that the log supplied. Null unless the job has something to mend.
  Value to_plan() const;
  std::vector<std::string> assumptions() const;

  Request request;
  std::optional<Estimate> estimate;

 private:
  std::vector<std::string> model_names(const Log& log, Sources& sources) const;

  std::vector<std::string> notes_;
};

}  // namespace willfit
