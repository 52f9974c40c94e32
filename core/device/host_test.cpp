#include <gmock/gmock.h>

#include "device/host.h"

namespace willfit {
namespace {

Memory::Allocation take(Memory& memory, int64_t bytes, Part part = Part::weights) {
  return memory.allocate(bytes, {.part = part}, {bytes}, DType::uint8);
}

TEST(Host, CountsEachRankOnceAndMappedFilesNever) {
  Host host(8);
  take(host.each_rank(), 100);
  take(host.first_rank(), 10, Part::optimizer);
  take(host.mapped(), 5000);
  EXPECT_EQ(host.peaks().bytes, 810);
  EXPECT_EQ(host.peaks().parts[static_cast<size_t>(Part::optimizer)], 10);
}

TEST(Host, PinnedMemoryRoundsUpAndIsNeverGivenBack) {
  Host host(1);
  host.pinned().free(take(host.pinned(), 600));
  take(host.pinned(), 1000);
  EXPECT_EQ(host.peaks().bytes, 1024);
  host.pinned().free(take(host.pinned(), 1025));
  host.enter(Phase::save);
  take(host.each_rank(), 1);
  EXPECT_EQ(host.peaks().bytes, 1024 + 2048 + 1);
  EXPECT_EQ(host.peaks().phase, Phase::save);
  EXPECT_EQ(host.peaks().phases[static_cast<size_t>(Phase::load)], 1024 + 2048);
}

}  // namespace
}  // namespace willfit
