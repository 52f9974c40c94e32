#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnose/log.h"

namespace willfit {

// A figure of memory that a log prints again and again, and that keeps rising.
struct Growth {
  bool on_host = false;
  std::string evidence;
};

// Among the lines before `end`. At most one for the card and one for the host.
std::vector<Growth> find_growth(const Log& log, size_t end);

// Whether the floor of the readings rises all the way, and not only while the job warms up.
bool keeps_rising(const std::vector<double>& readings);

}  // namespace willfit
