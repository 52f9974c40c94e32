#pragma once

#include "settings/settings.h"

namespace willfit {

struct FoundModel {
  std::string name;
  Document config;                  // with ModelOpt's file, if one lies beside it, under `hf_quant_config`
  std::optional<Document> adapter;  // the adapter_config.json that led here
};

// Looks on this machine, then among the known models, where the owner may be left out, and last on the hub.
// A PEFT adapter leads to its base model.
FoundModel find_model(const std::string& name, const std::string& where, Sources& sources);

// An adapter's adapter_config.json, from its folder or the hub.
std::optional<Document> find_adapter(const std::string& name, Sources& sources);

}  // namespace willfit
