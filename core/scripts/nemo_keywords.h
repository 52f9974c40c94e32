#pragma once

#include <string>
#include <vector>

#include "scripts/keywords.h"

namespace willfit {

// The call that trains, the recipe, or NeMo 1's model. Null if there is none.
const python::Object* find_nemo_job(const std::vector<python::Object*>& calls);

// Adds the job's objects under NeMo-Run's dotted names, and its executor to the allocation. Gives the command's entry.
std::string put_nemo_job(Keywords& keywords, const python::Object& job);

}  // namespace willfit
