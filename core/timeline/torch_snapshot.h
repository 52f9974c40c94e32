#pragma once

#include <string>
#include <vector>

#include "timeline/traced_card.h"

namespace willfit {

// One device's share of what torch.cuda.memory._dump_snapshot writes: its history, and its state at the end.
struct TorchSnapshot {
  static constexpr int32_t no_tensor = -1;

  struct Event {
    const char* action = "";
    int64_t address = 0;  // for "oom", the bytes that were free
    int64_t size = 0;
    int32_t tensor = no_tensor;  // that it is about, or for whose sake it happens
    uint8_t stream = 0;
  };

  struct Block {
    int64_t address = 0;
    int64_t size = 0;
    int64_t requested = 0;
    int32_t tensor = no_tensor;  // none where it is free
  };

  struct Segment {
    int64_t address = 0;
    int64_t size = 0;
    uint8_t stream = 0;
    bool is_small = false;
    bool is_expandable = false;
    std::vector<Block> blocks;
  };

  std::vector<std::string> tensors;  // each distinct description, in place of a stack
  std::vector<Event> events;
  std::vector<Segment> segments;
};

TorchSnapshot make_torch_snapshot(const TracedCard& card);

}  // namespace willfit
