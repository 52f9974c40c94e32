#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "device/trace.h"

namespace willfit {

// The request at which a job would have stopped.
struct Failure {
  Phase phase{};
  int64_t tried_bytes = 0;  // as PyTorch's message gives it
};

// A memory with a capacity, shared by the processes that use it.
// It notes its first failure and carries on, so that a report can say by how much the job misses.
class Device {
 public:
  enum class AfterFailure : uint8_t {
    refuse_nothing,  // the rest of the job runs as on a card large enough
    grow_to_fit,     // the limit rises only as far as it must, so that peak() is near the least that would do
  };

  explicit Device(int64_t capacity, AfterFailure after_failure = AfterFailure::refuse_nothing)
      : capacity_(capacity), limit_(capacity), after_failure_(after_failure) {}

  int64_t capacity() const { return capacity_; }
  int64_t free_bytes() const { return std::max<int64_t>(capacity_ - used_, 0); }
  int64_t peak() const { return peak_; }
  const std::optional<Failure>& failure() const { return failure_; }

  bool has_room(int64_t bytes) const { return used_ + bytes <= limit_; }

  bool take(int64_t bytes) {
    if (!has_room(bytes)) return false;
    take_anyway(bytes);
    return true;
  }

  void take_anyway(int64_t bytes) {
    used_ = checked_sum(used_, bytes);
    peak_ = std::max(peak_, used_);
    limit_ = std::max(limit_, used_);
  }

  void give_back(int64_t bytes) { used_ -= bytes; }

  void note_failure(const Failure& failure) {
    if (!failure_) failure_ = failure;
    if (after_failure_ == AfterFailure::refuse_nothing) limit_ = INT64_MAX;
  }

 private:
  int64_t capacity_;
  int64_t limit_;
  AfterFailure after_failure_;
  int64_t used_ = 0;
  int64_t peak_ = 0;
  std::optional<Failure> failure_;
};

}  // namespace willfit
