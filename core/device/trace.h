#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace willfit {

enum class Phase : uint8_t {
  load,
  profile,
  capture,
  resume,
  wake,
  rollout,
  score,
  forward,
  backward,
  optimizer,
  eval,
  save,
  merge,
  prefill,
  decode,
  serve
};
inline constexpr std::array phase_names{"load",  "profile", "capture",  "resume",    "wake", "rollout",
                                        "score", "forward", "backward", "optimizer", "eval", "save",
                                        "merge", "prefill", "decode",   "serve"};
constexpr std::string_view name_of(Phase phase) { return phase_names[static_cast<size_t>(phase)]; }

// What a tensor is for.
enum class Part : uint8_t {
  weights,
  weight_copies,  // cast, unpacked, gathered or merged for a while
  gradients,
  optimizer,
  activations,
  attention,  // scores and masks, which grow with the square of the length
  logits,
  kv_cache,
  predictions,    // collected during evaluation
  communication,  // buckets and buffers of collectives
  graphs,         // CUDA graphs: the driver's copies, and their private pool
  workspace,
};
inline constexpr std::array part_names{"weights",     "weight_copies", "gradients", "optimizer",
                                       "activations", "attention",     "logits",    "kv_cache",
                                       "predictions", "communication", "graphs",    "workspace"};
constexpr std::string_view name_of(Part part) { return part_names[static_cast<size_t>(part)]; }

// Names a tensor without building a string.
struct Label {
  const char* op = "";
  int32_t owner = 0;  // a name in the Trace: the module or the parameter
  Part part = Part::activations;
  bool gradient = false;  // made by the op's backward
};

// Every allocation of one process on one device, in order.
class Trace {
 public:
  static constexpr int32_t never = INT32_MAX;

  struct Allocation {
    Label label;
    Shape shape;
    int64_t requested = 0;         // rounded up to 512
    int64_t bytes = 0;             // of the block that it got
    int32_t freed_before = never;  // the index of the first allocation made after its release
    DType dtype{};
    Phase phase{};
    uint8_t stream = 0;
    int64_t address = -1;  // of the block; none for memory that came straight from the driver
  };

  // The allocator takes a stretch of addresses from the driver, or with negative bytes gives one back.
  struct Reservation {
    int32_t count = 0;  // of the allocations made by then
    int64_t address = 0;
    int64_t bytes = 0;
  };

  // The first request that the device refused.
  struct Refusal {
    int32_t count = 0;
    int64_t free_bytes = 0;
  };

  // A point at which a framework prints its memory, or a check reads it.
  struct Mark {
    const char* name = "";
    int32_t count = 0;  // of the allocations made by then
    int64_t requested = 0;
  };

  int32_t add_name(std::string name);
  void mark(const char* name, int64_t requested) { marks_.push_back({name, count(), requested}); }
  const std::vector<Mark>& marks() const { return marks_; }
  std::string name_of(const Label& label) const;

  void reserve(int64_t address, int64_t bytes) { reservations_.push_back({count(), address, bytes}); }
  const std::vector<Reservation>& reservations() const { return reservations_; }
  void refuse(int64_t free_bytes) { refusal_ = refusal_.value_or(Refusal{count(), free_bytes}); }
  const std::optional<Refusal>& refusal() const { return refusal_; }

  int32_t add(const Allocation& allocation) {
    allocations_.push_back(allocation);
    return count() - 1;
  }
  void release(int32_t index) { allocations_[index].freed_before = count(); }
  Allocation& operator[](int32_t index) { return allocations_[index]; }
  int32_t count() const { return static_cast<int32_t>(allocations_.size()); }
  const std::vector<Allocation>& allocations() const { return allocations_; }

  // What is alive just after an allocation, itself included.
  std::vector<Allocation> alive_at(int32_t index) const;

 private:
  std::vector<std::string> names_{""};
  std::vector<Allocation> allocations_;
  std::vector<Mark> marks_;
  std::vector<Reservation> reservations_;
  std::optional<Refusal> refusal_;
};

}  // namespace willfit
