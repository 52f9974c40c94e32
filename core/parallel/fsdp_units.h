#pragma once

#include <vector>

#include "models/causal_lm.h"
#include "parallel/parallelism.h"

namespace willfit {

// The parameters that FSDP gathers together, and the module around which it does so.
struct FsdpUnit {
  Module* module = nullptr;
  Module* last_module = nullptr;  // where backward begins, for a unit over several
  std::vector<Parameter*> parameters;
  bool is_root = false;
  bool keeps_dtype = false;     // under mixed precision
  bool stays_gathered = false;  // from forward to backward, whatever the options say
};

// By the wrapping policy, inner units before those around them. The root is last, and may have no parameters.
std::vector<FsdpUnit> wrap_units(CausalLm& model, const Fsdp& options);

}  // namespace willfit
