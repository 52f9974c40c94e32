#pragma once

#include <array>
#include <optional>

#include "device/memory.h"

namespace willfit {

// The highest readings of a node's RAM.
struct HostPeaks {
  int64_t bytes = 0;
  int64_t pinned = 0;  // of those
  Phase phase = Phase::load;
  std::array<int64_t, part_names.size()> parts{};  // at the peak
  std::array<std::optional<int64_t>, phase_names.size()> phases;
};

// The RAM of the first node. One rank is simulated, and what every rank does counts once for each.
class Host {
 public:
  explicit Host(int64_t ranks_on_node);
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  Memory& each_rank() { return each_rank_; }
  Memory& first_rank() { return first_rank_; }
  // Of each rank. PyTorch rounds pinned memory up to a power of two, and keeps what is freed (CachingHostAllocator.h).
  Memory& pinned() { return pinned_; }
  // Pages of a checkpoint's file. The kernel can drop them, so they count for nothing.
  Memory& mapped() { return mapped_; }

  void enter(Phase phase);
  const HostPeaks& peaks() const { return peaks_; }

 private:
  class Share final : public Memory {
   public:
    Share(Host& host, int64_t copies, bool pins) : host_(host), copies_(copies), pins_(pins) {}
    Allocation allocate(int64_t bytes, const Label& label, const Shape& shape, DType dtype) override;
    void free(const Allocation& allocation) override;
    bool is_host() const override { return true; }

   private:
    Host& host_;
    int64_t copies_;
    bool pins_;
    std::array<int64_t, 64> cached_{};  // free blocks of each power of two
  };

  void add(int64_t bytes, Part part, bool pinned);

  Share each_rank_;
  Share first_rank_;
  Share pinned_;
  Share mapped_;
  HostPeaks now_;
  HostPeaks peaks_;
};

}  // namespace willfit
