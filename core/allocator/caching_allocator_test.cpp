#include "allocator/caching_allocator.h"

#include <algorithm>

#include "allocator/replay.h"
#include "base/error.h"
#include "testing/property.h"

namespace willfit {
namespace {

class Card : public Driver {
 public:
  explicit Card(std::string_view options = "", int64_t size = 100 * GiB)
      : allocator(*this, parse_allocator_options(options, "", unmodelled)), size_(size) {}

  int64_t capacity() const override { return size_; }
  bool take(int64_t bytes) override {
    if (used + bytes > size_) return false;
    used += bytes;
    return true;
  }
  void give_back(int64_t bytes) override { used -= bytes; }
  int64_t next_address(int64_t bytes) override { return (end_ += bytes) - bytes; }

  void touch(int64_t bytes) { allocator.free(allocator.allocate(bytes)); }

  std::vector<std::string> unmodelled;
  CachingAllocator allocator;
  int64_t used = 0;

 private:
  int64_t size_;
  int64_t end_ = 0;
};

TEST(Allocator, SizesSegmentsByPool) {
  for (const auto& [request, segment] : {std::pair{int64_t{1}, 2 * MiB},
                                         {MiB, 2 * MiB},
                                         {MiB + 1, 20 * MiB},
                                         {10 * MiB, 10 * MiB},
                                         {11 * MiB, 12 * MiB}}) {
    Card card;
    card.allocator.allocate(request);
    EXPECT_EQ(card.allocator.reserved(), segment) << request;
  }
}

TEST(Allocator, CountsARestTooSmallToSplitAsAllocated) {
  Card card;
  EXPECT_EQ(card.allocator.allocate(11 * MiB)->size, 12 * MiB);
  EXPECT_EQ(card.allocator.allocate(10 * MiB + 512)->size, 10 * MiB + 512);
}

TEST(Allocator, TakesTheBestFitAndMergesNeighbours) {
  Card card;
  Block* large = card.allocator.allocate(100 * MiB);
  Block* small = card.allocator.allocate(40 * MiB);
  const int64_t address = small->address;
  card.allocator.free(large);
  card.allocator.free(small);
  Block* first = card.allocator.allocate(30 * MiB);
  EXPECT_EQ(first->address, address);
  card.allocator.free(first);
  EXPECT_EQ(card.allocator.allocate(40 * MiB)->address, address);
  EXPECT_EQ(card.allocator.reserved(), 140 * MiB);
}

TEST(Allocator, KeepsStreamsApart) {
  Card card;
  card.touch(40 * MiB);
  card.allocator.allocate(40 * MiB, 1);
  EXPECT_EQ(card.allocator.reserved(), 80 * MiB);
}

TEST(Allocator, HoldsABlockUntilTheOtherStreamIsDone) {
  Card card;
  card.allocator.free_after(card.allocator.allocate(40 * MiB), 1);
  EXPECT_EQ(card.allocator.allocated(), 0);
  card.allocator.allocate(40 * MiB);
  card.allocator.finish_stream(1);
  card.allocator.allocate(40 * MiB);
  EXPECT_EQ(card.allocator.reserved(), 80 * MiB);
}

TEST(Allocator, ReleasesItsCacheBeforeItFails) {
  Card card("", 100 * MiB);
  card.touch(60 * MiB);
  EXPECT_NE(card.allocator.allocate(80 * MiB), nullptr);
  EXPECT_EQ(card.allocator.allocate(30 * MiB), nullptr);
}

TEST(Allocator, CannotReleaseASegmentThatOneBlockPins) {
  for (const bool expandable : {false, true}) {
    Card card(expandable ? "expandable_segments:True" : "", 100 * MiB);
    card.touch(60 * MiB);
    card.allocator.allocate(2 * MiB);
    EXPECT_EQ(card.allocator.allocate(70 * MiB) != nullptr, expandable);
  }
}

TEST(Allocator, ExpandableSegmentsUnmapWholePagesInHoles) {
  Card card("expandable_segments:True");
  card.allocator.allocate(10 * MiB);
  Block* hole = card.allocator.allocate(60 * MiB);
  card.allocator.allocate(10 * MiB);
  EXPECT_EQ(card.allocator.reserved(), 80 * MiB);
  card.allocator.free(hole);
  card.allocator.empty_cache();
  EXPECT_EQ(card.allocator.reserved(), 40 * MiB);
  EXPECT_EQ(card.allocator.allocate(60 * MiB)->address, 10 * MiB);
}

TEST(Allocator, MaxSplitSizeKeepsLargeBlocksWhole) {
  Card card("max_split_size_mb:64");
  card.touch(200 * MiB);
  card.allocator.allocate(30 * MiB);
  card.allocator.allocate(100 * MiB);
  EXPECT_EQ(card.allocator.reserved(), 330 * MiB);
  EXPECT_EQ(card.allocator.allocate(190 * MiB)->size, 200 * MiB);
}

TEST(Allocator, MaxSplitSizeFirstReleasesOneOversizeBlock) {
  Card card("max_split_size_mb:64", 300 * MiB);
  card.touch(200 * MiB);
  card.touch(30 * MiB);
  card.allocator.allocate(100 * MiB);
  EXPECT_EQ(card.allocator.reserved(), 130 * MiB);
}

TEST(Allocator, CollectsGarbageOnlyUnderAMemoryFraction) {
  for (const auto& [options, reserved] :
       {std::pair{"garbage_collection_threshold:0.1", 500 * MiB},
        {"garbage_collection_threshold:0.1,per_process_memory_fraction:0.9", 300 * MiB}}) {
    Card card(options, 1000 * MiB);
    card.touch(200 * MiB);
    card.allocator.allocate(300 * MiB);
    EXPECT_EQ(card.allocator.reserved(), reserved) << options;
  }
}

TEST(Allocator, RoundsToDivisionsOfAPowerOfTwo) {
  EXPECT_EQ(Card("roundup_power2_divisions:4").allocator.rounded_size(1100 * KiB), 1280 * KiB);
  const Card listed("roundup_power2_divisions:[256:1, 512:2, >:4]");
  EXPECT_EQ(listed.allocator.rounded_size(300 * MiB), 300 * MiB);
  EXPECT_EQ(listed.allocator.rounded_size(600 * MiB), 768 * MiB);
  EXPECT_EQ(listed.allocator.rounded_size(1100 * MiB), 1280 * MiB);
}

TEST(AllocatorOptions, RefusesWhatTorchWould) {
  for (const char* bad :
       {"expandable_segments:true", "expandable_segments", "max_split_size_mb:10", "roundup_power2_divisions:3"}) {
    EXPECT_THROW(Card{bad}, BadInput) << bad;
  }
  EXPECT_THROW(Card{"backend:cudaMallocAsync"}, NotModelled);
  EXPECT_EQ(Card("something_new:1").unmodelled.size(), 1);
  EXPECT_EQ(parse_blas_workspace(":4096:2:16:8"), 8'519'680);
}

TEST(Allocator, NeverOverlapsBlocksAndGivesEverythingBack) {
  testing::for_all(300, [] {
    const char* options =
        *rc::gen::element("", "expandable_segments:True", "max_split_size_mb:40", "roundup_power2_divisions:2");
    Card card(options, 600 * MiB);
    std::vector<Block*> live;
    for (int step = 0; step < 80; ++step) {
      const int64_t choice = testing::any_from(0, 9);
      if (choice < 4 && !live.empty()) {
        const auto victim = live.begin() + testing::any_from(0, std::ssize(live) - 1);
        card.allocator.free(*victim);
        live.erase(victim);
      } else if (Block* block =
                     card.allocator.allocate(testing::any_from(1, choice < 7 ? 90 * MiB : MiB), choice == 9 ? 1 : 0)) {
        live.push_back(block);
      }
      std::ranges::sort(live, {}, &Block::address);
      const auto overlap = [](const Block* a, const Block* b) { return a->address + a->size > b->address; };
      RC_ASSERT(std::ranges::adjacent_find(live, overlap) == live.end());
      RC_ASSERT(card.allocator.allocated() <= card.allocator.reserved() && card.allocator.reserved() == card.used);
    }
    for (Block* block : live) card.allocator.free(block);
    card.allocator.empty_cache();
    RC_ASSERT(card.used == 0 && card.allocator.allocated() == 0);
  });
}

TEST(Replay, CountsAllocationsThatLandElsewhere) {
  const Replay result =
      replay({{"alloc", 1 << 21, 100}, {"alloc", (1 << 21) + 512, 100}, {"alloc", 1 << 22, 100}, {"oom", 0, GiB}}, {},
             100 * MiB);
  EXPECT_EQ(result.misplaced, 1);
  EXPECT_EQ(result.driver_calls, std::vector{2 * MiB});
  EXPECT_EQ(result.failed_events, std::vector<int64_t>{3});
}

}  // namespace
}  // namespace willfit
