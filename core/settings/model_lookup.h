#pragma once

#include "settings/settings.h"

namespace willfit {

struct FoundModel {
  std::string name;
  Document config;
};

// Looks on this machine, then among the known models, where the owner may be left out, and last on the hub.
FoundModel find_model(const std::string& name, const std::string& where, Sources& sources);

}  // namespace willfit
