#pragma once

#include <span>
#include <string_view>

namespace willfit {

// What a process takes outside PyTorch's allocator, in GiB: the CUDA context and its libraries' code.
struct ContextSize {
  double low;
  double usual;
  double high;
};

struct Card {
  std::string_view name;
  std::string_view chip;       // how users call it, in lower case and without "rtx"; spaces separate other names
  int memory_gb = 0;           // the number on the box
  double capacity_gib = 0;     // what CUDA reports
  int compute_capability = 0;  // 86 for 8.6. AMD's cards have 80, since they have what that stands for here
  double half_tflops = 0;      // dense, in bf16 or else fp16
  double gb_per_second = 0;
  ContextSize context{};
  std::string_view source;     // of the capacity
  std::string_view form = {};  // where one chip comes in several
  bool needs_size = false;     // the chip's name alone is ambiguous
};

// A cloud machine.
struct Machine {
  std::string_view name;
  std::string_view gpus;
  double host_ram_gib = 0;
};

std::span<const Card> cards();
std::span<const Machine> machines();

// NCCL's buffers, in GiB, for data-parallel training. docs/hardware.md has the readings.
inline constexpr ContextSize nvlink_nccl{0.55, 1.17, 1.5};
inline constexpr ContextSize pcie_nccl{0.08, 0.15, 0.55};

bool has_nvlink(const Card& card);

// For a card that is known only by its capacity.
inline constexpr ContextSize unknown_context{0.15, 0.47, 1.2};

}  // namespace willfit
