#pragma once

#include <type_traits>
#include <utility>

namespace willfit {

// Gives a variable another value until the end of the scope, like a Python `with` block.
template <typename T>
class [[nodiscard]] Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace willfit
