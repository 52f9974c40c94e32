#include "device/trace.h"

#include <utility>

namespace willfit {

int32_t Trace::add_name(std::string name) {
  names_.push_back(std::move(name));
  return static_cast<int32_t>(names_.size()) - 1;
}

std::string Trace::name_of(const Label& label) const {
  std::string name = names_[label.owner];
  if (!name.empty() && *label.op != '\0') name += ": ";
  return name + label.op + (label.gradient ? " backward" : "");
}

std::vector<Trace::Allocation> Trace::alive_at(int32_t index) const {
  std::vector<Allocation> alive;
  for (int32_t i = 0; i <= index; ++i) {
    if (allocations_[i].freed_before > index) alive.push_back(allocations_[i]);
  }
  return alive;
}

}  // namespace willfit
