#include "timeline/torch_snapshot.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "timeline/history.h"

namespace willfit {
namespace {

// Where CUDA's addresses usually lie. The simulation's own are too large for the numbers of the viewer's JavaScript.
constexpr int64_t lowest_shown_address = 0x7f00'0000'0000;

class SnapshotWriter {
 public:
  explicit SnapshotWriter(const TracedCard& card) : card_(card), trace_(card.trace) {
    int64_t lowest = largest_size;
    int64_t highest = 0;
    for (const Trace::Reservation& taken : trace_.reservations()) {
      lowest = std::min(lowest, taken.address);
      highest = std::max(highest, taken.address + taken.bytes);
    }
    shift_ = lowest_shown_address - lowest;
    next_direct_address_ = round_up(std::max(highest + shift_, lowest_shown_address), GiB) + GiB;
  }

  TorchSnapshot write() && {
    for (const Happening& happening : history_of(trace_)) {
      switch (happening.kind) {
        case Happening::Kind::release: release(happening.index); break;
        case Happening::Kind::reserve: reserve(trace_.reservations()[happening.index]); break;
        case Happening::Kind::allocate: allocate(happening.index); break;
      }
    }
    for (auto& [address, segment] : segments_) snapshot_.segments.push_back(with_blocks(std::move(segment)));
    return std::move(snapshot_);
  }

 private:
  using Segment = TorchSnapshot::Segment;

  int32_t describe(const Trace::Allocation& tensor) {
    std::vector<std::string> sizes;
    for (const int64_t size : tensor.shape) sizes.push_back(std::to_string(size));
    const std::string description = text("{} [{}] {} ({}, {})", trace_.name_of(tensor.label), join(sizes, ", "),
                                         name_of(tensor.dtype), name_of(tensor.label.part), name_of(tensor.phase));
    const auto [entry, is_new] = numbers_.try_emplace(description, static_cast<int32_t>(numbers_.size()));
    if (is_new) snapshot_.tensors.push_back(description);
    return entry->second;
  }

  // The refusal comes after the cache was given back, and before the segment that the job gets all the same.
  void note_refusal(int32_t moment) {
    const auto& refusal = trace_.refusal();
    if (!refusal || refusal->count != moment || std::exchange(has_noted_refusal_, true)) return;
    const Trace::Allocation& tensor = trace_.allocations()[moment];
    snapshot_.events.push_back({"oom", refusal->free_bytes, tensor.requested, describe(tensor), tensor.stream});
  }

  void reserve(const Trace::Reservation& change) {
    if (change.bytes < 0) {
      give_back(change.address + shift_, -change.bytes);
      return;
    }
    note_refusal(change.count);
    take(change.address + shift_, change.bytes, trace_.allocations()[change.count], card_.expandable_segments);
  }

  void take(int64_t address, int64_t size, const Trace::Allocation& tensor, bool is_expandable) {
    snapshot_.events.push_back(
        {is_expandable ? "segment_map" : "segment_alloc", address, size, describe(tensor), tensor.stream});
    const auto added =
        segments_.emplace(address, Segment{address, size, tensor.stream, tensor.requested <= MiB, is_expandable}).first;
    join_with_next(added);
    if (added != segments_.begin()) join_with_next(std::prev(added));
  }

  // Mapped pages in a row are one segment.
  void join_with_next(std::map<int64_t, Segment>::iterator at) {
    Segment& segment = at->second;
    const auto next = segments_.find(segment.address + segment.size);
    if (next == segments_.end() || !segment.is_expandable || !next->second.is_expandable) return;
    segment.size += next->second.size;
    segments_.erase(next);
  }

  void give_back(int64_t address, int64_t size) {
    const Segment whole = segments_.extract(std::prev(segments_.upper_bound(address))).mapped();
    snapshot_.events.push_back({whole.is_expandable ? "segment_unmap" : "segment_free", address, size,
                                TorchSnapshot::no_tensor, whole.stream});
    const auto keep = [&](int64_t from, int64_t to) {
      if (to > from) segments_[from] = {from, to - from, whole.stream, whole.is_small, whole.is_expandable};
    };
    keep(whole.address, address);
    keep(address + size, whole.address + whole.size);
  }

  // Memory straight from the driver shows as a segment that it fills.
  void allocate(int32_t moment) {
    note_refusal(moment);
    const Trace::Allocation& tensor = trace_.allocations()[moment];
    int64_t address = tensor.address + shift_;
    if (tensor.address < 0) {
      address = std::exchange(next_direct_address_, next_direct_address_ + round_up(tensor.bytes, 512));
      take(address, tensor.bytes, tensor, false);
    }
    addresses_.push_back(address);
    const int32_t described = describe(tensor);
    alive_[address] = {address, tensor.bytes, tensor.requested, described};
    snapshot_.events.push_back({"alloc", address, tensor.requested, described, tensor.stream});
  }

  void release(int32_t moment) {
    const Trace::Allocation& tensor = trace_.allocations()[moment];
    const TorchSnapshot::Block block = alive_.extract(addresses_[moment]).mapped();
    for (const char* action : {"free_requested", "free_completed"}) {
      snapshot_.events.push_back({action, block.address, block.requested, block.tensor, tensor.stream});
    }
    if (tensor.address < 0) give_back(block.address, block.size);
  }

  Segment with_blocks(Segment segment) const {
    const int64_t end = segment.address + segment.size;
    int64_t at = segment.address;
    for (auto next = alive_.lower_bound(at); next != alive_.end() && next->first < end; ++next) {
      if (next->first > at) segment.blocks.push_back({.address = at, .size = next->first - at});
      segment.blocks.push_back(next->second);
      at = next->first + next->second.size;
    }
    if (at < end) segment.blocks.push_back({.address = at, .size = end - at});
    return segment;
  }

  const TracedCard& card_;
  const Trace& trace_;
  TorchSnapshot snapshot_;
  int64_t shift_ = 0;
  int64_t next_direct_address_ = 0;
  bool has_noted_refusal_ = false;
  std::vector<int64_t> addresses_;  // of each allocation so far
  std::map<int64_t, TorchSnapshot::Block> alive_;
  std::map<int64_t, Segment> segments_;
  std::unordered_map<std::string, int32_t> numbers_;
};

}  // namespace

TorchSnapshot make_torch_snapshot(const TracedCard& card) { return SnapshotWriter(card).write(); }

}  // namespace willfit
