#include "hardware/speeds.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace willfit {
namespace {

// In GB/s, from github.com/stas00/ml-engineering: network/README.md.
struct Links {
  std::string_view chips;
  double nvlink;  // or AMD's Infinity Fabric
  double pcie;    // with 16 lanes
  double network;
};

constexpr double pcie3 = 15.5;  // half of PCIe 4
constexpr double pcie4 = 31;
constexpr double pcie5 = 63;
constexpr double four_100_gbit = 50;
constexpr double eight_400_gbit = 400;

constexpr std::array links{
    Links{"p100", 80, pcie3, four_100_gbit},
    Links{"v100", 150, pcie3, four_100_gbit},
    Links{"t4 2080ti", 0, pcie3, four_100_gbit},
    Links{"a100 a800", 300, pcie4, four_100_gbit},
    Links{"h100 h800 h20 h200 gh200", 450, pcie5, eight_400_gbit},
    Links{"b200 b300", 900, pcie5, eight_400_gbit},
    Links{"5060ti 5090 pro6000", 0, pcie5, four_100_gbit},
    Links{"mi250", 350, pcie4, four_100_gbit},
    Links{"mi300x", 448, pcie5, eight_400_gbit},
};

constexpr Links other_links{"", 0, pcie4, four_100_gbit};

}  // namespace

Speeds speeds_of(const Gpu& gpu) {
  const Card* listed = find_card(gpu.name);
  const Card& card = listed ? *listed : *find_card("A100-80GB-PCIe");
  const std::string chip = split(card.chip, " ").front();
  const auto* row = std::ranges::find_if(links, [&](const Links& each) { return has_word(each.chips, chip); });
  const Links& own = row == links.end() ? other_links : *row;
  constexpr double without_tensor_cores = 18.7;  // the P100's TFLOP/s in fp16
  return {.flops = 1e12 * std::max(card.half_tflops, without_tensor_cores),
          .memory = 1e9 * card.gb_per_second,
          .peers = 1e9 * (has_nvlink(card) ? own.nvlink : own.pcie),
          .host = 1e9 * own.pcie,
          .network = 1e9 * own.network};
}

}  // namespace willfit
