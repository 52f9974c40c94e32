#pragma once

#include <memory>
#include <string>

namespace willfit {

// A regular expression in Python's syntax, for short names such as a module's path.
class Pattern {
 public:
  explicit Pattern(const std::string& written);

  bool matches(const std::string& name) const;
  bool matches_start(const std::string& name) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace willfit
