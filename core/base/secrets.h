#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

namespace willfit {

// Whether a flag, key or variable of this name holds a credential: HF_TOKEN and --api-key, but not pad_token.
bool names_a_secret(std::string_view name);

// Keeps credentials out of what is saved and shared. They are known by their names, by their shapes, or from `learn`.
class Secrets {
 public:
  // The credentials among a command's words or NAME=value pairs are hidden from now on, wherever they turn up.
  void learn(const std::vector<std::string>& words);

  std::string hide(std::string_view written) const;
  // Also hides the entry under a secret's name, and in a list the word after a secret's flag.
  Value hide_in(const Value& value) const;

 private:
  std::vector<std::string> known_;
};

}  // namespace willfit
