#include "estimate/breakdown.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "base/text.h"

namespace willfit {

std::string without_numbers(const std::string& name) {
  std::string result = name;
  for (size_t dot = result.find('.'); dot != std::string::npos; dot = result.find('.', dot + 1)) {
    const size_t end = std::min(result.find_first_not_of("0123456789", dot + 1), result.size());
    if (end > dot + 1) result.replace(dot + 1, end - dot - 1, 1, '*');
  }
  return result;
}

Part Breakdown::largest_part() const { return static_cast<Part>(std::ranges::max_element(parts) - parts.begin()); }

Breakdown break_down(const Trace& trace, int32_t index) {
  Breakdown breakdown;
  std::unordered_map<std::string, size_t> group_of;
  for (const Trace::Allocation& tensor : trace.alive_at(index)) {
    const Part part = tensor.label.part;
    breakdown.parts[static_cast<size_t>(part)] += tensor.bytes;
    const std::string name = without_numbers(trace.name_of(tensor.label));
    std::string key = text("{} {} {}", name, name_of(tensor.dtype), name_of(part));
    for (const int64_t size : tensor.shape) key += text(" {}", size);
    const auto [entry, is_new] = group_of.try_emplace(key, breakdown.groups.size());
    if (is_new) breakdown.groups.push_back({.name = name, .shape = tensor.shape, .dtype = tensor.dtype, .part = part});
    Breakdown::Group& group = breakdown.groups[entry->second];
    ++group.count;
    group.bytes += tensor.bytes;
  }
  std::ranges::stable_sort(breakdown.groups, std::greater(), &Breakdown::Group::bytes);
  return breakdown;
}

}  // namespace willfit
