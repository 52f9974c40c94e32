#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "allocator/caching_allocator.h"
#include "base/scoped.h"
#include "device/device.h"
#include "device/memory.h"
#include "device/trace.h"

namespace willfit {

// How the job's build of PyTorch uses a card.
struct CudaSetup {
  AllocatorOptions allocator;
  int compute_capability = 80;  // 8.0
  int64_t context_bytes = 0;    // CUDA's own and NCCL's, outside the allocator
  double memory_bandwidth = 0;  // in bytes a second, by which transformers picks a kernel for experts
  int64_t blas_workspace = 0;
  bool keeps_blas_workspace = true;
  int64_t blas_lt_workspace = 0;  // for a matmul with a bias, where it is not shared with the other
  bool prefers_oldest_segment = false;
  bool mean_backward_is_a_view = false;  // it divides before it expands
};

// The highest readings of a Context.
struct Peaks {
  struct InPhase {
    int64_t requested = 0;
    int64_t allocated = 0;
  };

  int64_t requested = 0;
  int64_t allocated = 0;
  int64_t reserved = 0;
  int64_t paged = 0;
  Phase phase = Phase::load;  // of the peak of allocated bytes
  int32_t trace_index = -1;   // of the allocation that set it
  std::array<std::optional<InPhase>, phase_names.size()> phases;
};

// One process on one Device: its CUDA context, its caching allocator and their record.
// NOLINTNEXTLINE(misc-multiple-inheritance): both are interfaces, with a default or two
class Context final : public Memory, private Driver {
 public:
  // `trace` may be null.
  Context(Device& device, const CudaSetup& setup, Trace* trace);

  Allocation allocate(int64_t bytes, const Label& label, const Shape& shape, DType dtype) override;
  void free(const Allocation& allocation) override;
  void relabel(const Allocation& allocation, const Label& label) override;
  bool is_host() const override { return false; }
  // `with torch.cuda.stream(...)`. Each stream has a cache of its own.
  Scoped<int> on_stream(int stream) { return {stream_, stream}; }
  void empty_cache() { allocator_.empty_cache(); }
  // Unified memory. It lies outside the allocator, and moves to the host when the card is full.
  void allocate_paged(int64_t bytes) { peaks_.paged = checked_sum(peaks_.paged, bytes); }
  // Memory straight from the driver, as a sleeping engine's and CUDA graphs are. The allocator does not free its cache
  // to make room for it. It counts as allocated and as reserved.
  Memory& direct() { return direct_; }
  // Fails unless this much is free, as a program does that looks before it allocates.
  void expect_free(int64_t bytes);
  // cuBLAS takes a workspace for each thread, and backward has a thread of its own.
  void use_blas(bool backward_thread);
  void enter(Phase phase);

  const CudaSetup& setup() const { return setup_; }
  const Device& device() const { return device_; }
  const CachingAllocator& allocator() const { return allocator_; }
  int64_t requested() const { return requested_; }
  int64_t allocated() const { return allocator_.allocated() + direct_.held; }
  int64_t reserved() const { return allocator_.reserved() + direct_.held; }
  const Peaks& peaks() const { return peaks_; }
  Trace* trace() const { return trace_; }

 private:
  struct Direct final : Memory {
    explicit Direct(Context& owner) : context(owner) {}
    Allocation allocate(int64_t bytes, const Label& label, const Shape& shape, DType dtype) override;
    void free(const Allocation& allocation) override;
    bool is_host() const override { return false; }

    Context& context;
    int64_t held = 0;
  };

  void note(Allocation& allocation, int64_t bytes, const Label& label, const Shape& shape, DType dtype);
  int64_t capacity() const override { return device_.capacity(); }
  bool take(int64_t bytes) override;
  void give_back(int64_t bytes) override { device_.give_back(bytes); }
  int64_t next_address(int64_t bytes) override;
  void note_place(int64_t address, int64_t bytes) override;
  void note_failure(int64_t tried_bytes);
  Block* allocate_after_failure(int64_t bytes);

  Device& device_;
  CudaSetup setup_;
  Trace* trace_;
  CachingAllocator allocator_;
  Direct direct_{*this};
  Peaks peaks_;
  Phase phase_ = Phase::load;
  Peaks::InPhase* in_phase_ = nullptr;
  int64_t requested_ = 0;
  int64_t addresses_used_ = 0;
  int stream_ = 0;
  bool insisting_ = false;
  std::array<bool, 2> has_workspace_{};
};

}  // namespace willfit
