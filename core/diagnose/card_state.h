#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/log.h"

namespace willfit {

// The figures of an allocator's out-of-memory message. Any may be missing.
struct CardState {
  struct Process {
    int64_t id = 0;
    int64_t bytes = 0;
  };

  std::optional<PrintedSize> request;
  std::optional<int64_t> index;
  std::optional<int64_t> capacity;
  std::optional<int64_t> free;
  std::optional<int64_t> allowed;    // by set_per_process_memory_fraction
  std::optional<int64_t> allocated;  // in tensors
  std::optional<int64_t> unused;     // reserved, and in no tensor
  std::optional<int64_t> own;        // all that the driver counts for this process
  std::vector<Process> others;

  int64_t reserved() const { return allocated.value_or(0) + unused.value_or(0); }
  // What other processes hold at least. 0 where the message does not show it.
  int64_t held_by_others() const;
};

// Reads the message that starts at an offset, in any of PyTorch's wordings since 1.0.
CardState read_card_state(const Log& log, size_t offset);

// What `nvidia-smi` printed first.
struct SmiTable {
  struct Card {
    int64_t used = 0;
    int64_t capacity = 0;
    std::vector<CardState::Process> processes;  // those that compute
  };

  std::vector<Card> cards;
  size_t line = 0;
};

SmiTable read_smi(const Log& log);

}  // namespace willfit
