#pragma once

#include "hardware/hardware.h"

namespace willfit {

// A card's peak rates, for each second and in one direction. docs/hardware.md has the sources.
struct Speeds {
  double flops = 0;
  double memory = 0;   // bytes within the card
  double peers = 0;    // to the other cards of its node
  double host = 0;     // over PCIe
  double network = 0;  // of its whole node
};

// A card that is known only by its capacity gets those of an A100 on PCIe.
Speeds speeds_of(const Gpu& gpu);

}  // namespace willfit
