// A rule is one file of findings/ and one line of findings.def. Each finding has a code, a place and a fix.
#pragma once

#include <initializer_list>
#include <vector>

#include "estimate/estimate.h"
#include "estimate/finding_pages.h"

namespace willfit {

struct Rule {
  void (*find)(const Estimate& estimate, std::vector<Finding>& found);
  std::initializer_list<FindingPage> pages = {};  // one for each code that it raises
};

#define WILLFIT_RULE(rule, jobs) extern const Rule rule;
#include "estimate/findings.def"
#undef WILLFIT_RULE

// The most severe first.
std::vector<Finding> find_all(const Estimate& estimate);

}  // namespace willfit
