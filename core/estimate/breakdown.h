#pragma once

#include <array>
#include <string>
#include <vector>

#include "device/trace.h"

namespace willfit {

// What is alive at one moment of a Trace.
struct Breakdown {
  // Tensors of one name, shape and dtype. A `*` in the name stands for the number of a layer or an expert.
  struct Group {
    std::string name;
    Shape shape;
    DType dtype{};
    Part part{};
    int64_t count = 0;
    int64_t bytes = 0;
  };

  std::array<int64_t, part_names.size()> parts{};
  std::vector<Group> groups;  // largest first

  int64_t operator[](Part part) const { return parts[static_cast<size_t>(part)]; }
  Part largest_part() const;
};

// The name of a tensor's group.
std::string without_numbers(const std::string& name);

Breakdown break_down(const Trace& trace, int32_t index);

}  // namespace willfit
