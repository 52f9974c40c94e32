// The model configs and pre-training recipes that NeMo 2.7 ships, as far as they bear on memory.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace willfit {

// Each gives "name=value name=value", in which the first of a name counts, or nothing for a name that is not known.
std::optional<std::string> nemo_config(std::string_view name);
std::optional<std::string> nemo_recipe(std::string_view name);

std::vector<std::string> nemo_config_names();
std::vector<std::string> nemo_recipe_names();

}  // namespace willfit
