#include "allocator/replay.h"

#include <algorithm>
#include <unordered_map>

#include "allocator/caching_allocator.h"

namespace willfit {
namespace {

class RecordedDriver : public Driver {
 public:
  RecordedDriver(int64_t capacity, std::vector<int64_t>& calls) : capacity_(capacity), calls_(calls) {}

  int64_t capacity() const override { return capacity_; }
  bool take(int64_t bytes) override {
    if (used_ + bytes > capacity_) return false;
    used_ += bytes;
    calls_.push_back(bytes);
    return true;
  }
  void give_back(int64_t bytes) override {
    used_ -= bytes;
    calls_.push_back(-bytes);
  }
  int64_t next_address(int64_t /*bytes*/) override { return address; }

  int64_t address = 0;

 private:
  int64_t capacity_;
  std::vector<int64_t>& calls_;
  int64_t used_ = 0;
};

}  // namespace

Replay replay(const std::vector<RecordedEvent>& events, const AllocatorOptions& options, int64_t capacity) {
  Replay result;
  RecordedDriver driver(capacity, result.driver_calls);
  CachingAllocator allocator(driver, options);
  std::unordered_map<int64_t, Block*> live;
  int64_t requested = 0;
  for (const RecordedEvent& event : events) {
    if (event.action == "alloc" || event.action == "oom") {
      driver.address = event.address;  // the first block of a new segment lies at its start
      Block* block = allocator.allocate(event.size, event.stream);
      if (!block) {
        result.failed_events.push_back(&event - events.data());
      } else if (event.action == "oom") {
        allocator.free(block);
      } else {
        live[event.address] = block;
        requested += event.size;
        if (block->address != event.address) ++result.misplaced;
      }
      result.peak_requested = std::max(result.peak_requested, requested);
      result.peak_allocated = std::max(result.peak_allocated, allocator.allocated());
      result.peak_reserved = std::max(result.peak_reserved, allocator.reserved());
    } else if (event.action == "free_completed") {
      if (const auto freed = live.extract(event.address)) {
        allocator.free(freed.mapped());
        requested -= event.size;
      }
    }
  }
  return result;
}

}  // namespace willfit
