#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "scripts/python/heap.h"

namespace willfit::python {

// Each operator has the name of its class in `ast`. What would raise or overflow cannot be known.
Datum apply_binary(Heap& heap, std::string_view name, const Datum& left, const Datum& right);
Datum apply_unary(Heap& heap, std::string_view name, const Datum& operand);
std::optional<bool> compare(std::string_view name, const Datum& left, const Datum& right);
Datum slice_of(Heap& heap, const Datum& whole, const Datum& lower, const Datum& upper);
// What a loop over it would see.
std::optional<std::vector<Datum>> items_of(const Datum& iterable);

// int(), min() and the like, or nothing if there is no such function here.
std::optional<Datum> call_builtin(Heap& heap, std::string_view name, const Contents& arguments);
// A method of a string, a list or a dict.
Datum call_method(Heap& heap, const Datum& self, std::string_view name, const Contents& arguments);

}  // namespace willfit::python
