#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/architecture.h"

namespace willfit {

// A model's parameters by name, and the way to them from the attributes that a script writes.
class ParameterNames {
 public:
  ParameterNames(const Architecture& architecture, const ModelCode& code);

  // In the order of `named_parameters`.
  const std::vector<std::string>& all() const { return names_; }
  // The indexes of those in a module, such as "model.layers.3", or of the one with that name. Empty means the model.
  // Releases differ in what stands before the layers and the tower, so any such spelling counts.
  std::vector<size_t> below(std::string_view path) const;
  // How many modules a ModuleList has, or 0 for anything else.
  int64_t length_of(std::string_view path) const;
  // The name as that module's `named_parameters` gives it.
  std::string name_within(size_t index, std::string_view path) const;

  std::string input_embedding;  // its path

 private:
  std::vector<std::string> names_;
  std::vector<std::pair<std::string, size_t>> sorted_;  // by bare name. A tied head leads to the embedding
};

}  // namespace willfit
