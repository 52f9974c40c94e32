#include "device/context.h"

#include <algorithm>

#include "base/scoped.h"

namespace willfit {

Context::Context(Device& device, const CudaSetup& setup, Trace* trace)
    : device_(device), setup_(setup), trace_(trace), allocator_(*this, setup.allocator) {
  device_.take_anyway(setup.context_bytes);
  enter(Phase::load);
}

void Context::enter(Phase phase) {
  phase_ = phase;
  auto& highest = peaks_.phases[static_cast<size_t>(phase)];
  const Peaks::InPhase before = highest.value_or(Peaks::InPhase{});
  in_phase_ =
      &highest.emplace(Peaks::InPhase{std::max(before.requested, requested_), std::max(before.allocated, allocated())});
}

Context::Allocation Context::allocate(int64_t bytes, const Label& label, const Shape& shape, DType dtype) {
  if (bytes == 0) return {};
  Block* block = allocator_.allocate(bytes, stream_);
  if (!block) block = allocate_after_failure(bytes);
  Allocation allocation{.block = block, .requested = round_up(bytes, 512)};
  note(allocation, block->size, label, shape, dtype);
  return allocation;
}

void Context::note(Allocation& allocation, int64_t bytes, const Label& label, const Shape& shape, DType dtype) {
  if (trace_) {
    allocation.record = trace_->add({.label = label,
                                     .shape = shape,
                                     .requested = allocation.requested,
                                     .bytes = bytes,
                                     .dtype = dtype,
                                     .phase = phase_,
                                     .stream = static_cast<uint8_t>(stream_),
                                     .address = allocation.block ? allocation.block->address : -1});
  }

  requested_ += allocation.requested;
  const int64_t now = allocated();
  in_phase_->requested = std::max(in_phase_->requested, requested_);
  in_phase_->allocated = std::max(in_phase_->allocated, now);
  peaks_.requested = std::max(peaks_.requested, requested_);
  peaks_.reserved = std::max(peaks_.reserved, reserved());
  if (now > peaks_.allocated) {
    peaks_.allocated = now;
    peaks_.phase = phase_;
    peaks_.trace_index = allocation.record;
  }
}

Context::Allocation Context::Direct::allocate(int64_t bytes, const Label& label, const Shape& shape, DType dtype) {
  if (bytes == 0) return {};
  Allocation allocation{.requested = round_up(bytes, 512)};
  context.expect_free(allocation.requested);
  context.device_.take_anyway(allocation.requested);
  held += allocation.requested;
  context.note(allocation, allocation.requested, label, shape, dtype);
  return allocation;
}

void Context::Direct::free(const Allocation& allocation) {
  if (allocation.requested == 0) return;
  held -= allocation.requested;
  context.requested_ -= allocation.requested;
  context.device_.give_back(allocation.requested);
  if (context.trace_) context.trace_->release(allocation.record);
}

void Context::expect_free(int64_t bytes) {
  if (device_.has_room(bytes)) return;
  note_failure(bytes);
  // The device's peak is what would have done.
  device_.take_anyway(bytes);
  device_.give_back(bytes);
}

void Context::note_failure(int64_t tried_bytes) {
  if (trace_) trace_->refuse(device_.free_bytes());
  device_.note_failure({.phase = phase_, .tried_bytes = tried_bytes});
}

Block* Context::allocate_after_failure(int64_t bytes) {
  note_failure(allocator_.segment_size(bytes));
  allocator_.lift_memory_fraction();
  const Scoped insist(insisting_, true);
  return allocator_.allocate(bytes, stream_);
}

void Context::free(const Allocation& allocation) {
  if (!allocation.block) return;
  requested_ -= allocation.requested;
  allocator_.free(allocation.block);
  if (trace_) trace_->release(allocation.record);
}

void Context::relabel(const Allocation& allocation, const Label& label) {
  if (trace_ && allocation.block) (*trace_)[allocation.record].label = label;
}

void Context::use_blas(bool backward_thread) {
  bool& kept = has_workspace_[backward_thread ? 1 : 0];
  if (kept) return;
  const int64_t bytes = setup_.blas_workspace;
  const Allocation workspace =
      allocate(bytes, {.op = "cuBLAS workspace", .part = Part::workspace}, {bytes}, DType::uint8);
  kept = setup_.keeps_blas_workspace;
  if (!kept) free(workspace);
}

bool Context::take(int64_t bytes) {
  if (!insisting_) return device_.take(bytes);
  device_.take_anyway(bytes);
  return true;
}

void Context::note_place(int64_t address, int64_t bytes) {
  if (trace_) trace_->reserve(address, bytes);
}

// Real addresses cannot be known. In recordings a new segment mostly lies below the last, so it wins a tie.
int64_t Context::next_address(int64_t bytes) {
  addresses_used_ = checked_sum(addresses_used_, bytes);
  return setup_.prefers_oldest_segment ? addresses_used_ - bytes : largest_size - addresses_used_;
}

}  // namespace willfit
