#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace willfit {

// A message for the user, and the place in their input that it is about (empty if there is none).
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, std::string where = {})
      : std::runtime_error(message), where_(std::move(where)) {}
  const std::string& where() const { return where_; }

 private:
  std::string where_;
};

// The input is wrong or incomplete.
class BadInput : public Error {
 public:
  using Error::Error;
};

// The input is valid, and willfit has no model of it.
class NotModelled : public Error {
 public:
  using Error::Error;
};

}  // namespace willfit
