#include "device/host.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"

namespace willfit {

Host::Host(int64_t ranks_on_node)
    : each_rank_(*this, ranks_on_node, false),
      first_rank_(*this, 1, false),
      pinned_(*this, ranks_on_node, true),
      mapped_(*this, 0, false) {
  enter(Phase::load);
}

void Host::enter(Phase phase) {
  now_.phase = phase;
  auto& highest = peaks_.phases[static_cast<size_t>(phase)];
  highest = std::max(highest.value_or(0), now_.bytes);
}

void Host::add(int64_t bytes, Part part, bool pinned) {
  now_.bytes = checked_sum(now_.bytes, bytes);
  now_.parts[static_cast<size_t>(part)] += bytes;
  if (pinned) now_.pinned += bytes;
  if (now_.bytes > peaks_.bytes) {
    now_.phases = peaks_.phases;
    peaks_ = now_;
  }
  enter(now_.phase);
}

Memory::Allocation Host::Share::allocate(int64_t bytes, const Label& label, const Shape& /*shape*/, DType /*dtype*/) {
  if (bytes == 0) return {};
  if (pins_) bytes = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  int64_t& cached = cached_[std::countr_zero(static_cast<uint64_t>(bytes))];
  if (cached > 0) {
    --cached;
  } else {
    host_.add(checked_product(bytes, copies_), label.part, pins_);
  }
  return {.requested = bytes, .record = static_cast<int32_t>(label.part)};
}

void Host::Share::free(const Allocation& allocation) {
  if (allocation.requested == 0) return;
  if (pins_) {
    ++cached_[std::countr_zero(static_cast<uint64_t>(allocation.requested))];
  } else {
    host_.add(-allocation.requested * copies_, static_cast<Part>(allocation.record), false);
  }
}

}  // namespace willfit
