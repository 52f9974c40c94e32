#include "timeline/history.h"

#include <algorithm>
#include <utility>

namespace willfit {

std::vector<Happening> history_of(const Trace& trace) {
  std::vector<std::pair<int32_t, int32_t>> releases;  // when, and of what
  releases.reserve(trace.allocations().size());
  for (int32_t i = 0; i < trace.count(); ++i) releases.emplace_back(trace.allocations()[i].freed_before, i);
  std::ranges::sort(releases);

  std::vector<Happening> history;
  const auto& reservations = trace.reservations();
  auto release = releases.begin();
  int32_t reserved = 0;
  for (int32_t i = 0; i < trace.count(); ++i) {
    for (; release != releases.end() && release->first <= i; ++release) {
      history.push_back({Happening::Kind::release, release->second});
    }
    for (; reserved < std::ssize(reservations) && reservations[reserved].count <= i; ++reserved) {
      history.push_back({Happening::Kind::reserve, reserved});
    }
    history.push_back({Happening::Kind::allocate, i});
  }
  return history;
}

}  // namespace willfit
