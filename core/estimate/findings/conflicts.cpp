// What the job's reader found while it read. Those findings have their pages in finding_pages.cpp.
#include "estimate/findings.h"

namespace willfit {
namespace {

void find_conflicts(const Estimate& estimate, std::vector<Finding>& found) {
  found.insert(found.end(), estimate.reading.findings.begin(), estimate.reading.findings.end());
}

}  // namespace

const Rule conflicts_rule{.find = find_conflicts};

}  // namespace willfit
