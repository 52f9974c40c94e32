#include "host/loader_memory.h"

#include <gmock/gmock.h>

namespace willfit {
namespace {

// Eight ranks with four workers each, on indices of which 1 GiB is a rank's own and 9 are cached.
Loaders loaders_on_indices(StartMethod start, bool maps_lazily = false) {
  Corpus corpus{.maps_lazily = maps_lazily};
  for (Corpus::Sizes& sizes : corpus.sizes) {
    sizes = {.index_files = 5 * GiB, .data_files = 1000 * GiB};
    sizes.splits[0] = {.own = GiB, .cached = 9 * GiB, .building = 2 * GiB, .shards = 1, .epochs = 1};
  }
  return {.ranks = 8, .workers = 4, .start = start, .batch = {4096}, .corpus = std::make_shared<const Corpus>(corpus)};
}

int64_t settled(const Loaders& loaders, LoaderPart part, Guess guess = Guess::best) {
  return settled_memory(loaders, guess)[part];
}

TEST(LoaderMemory, OnlyForkedWorkersShareTheIndices) {
  EXPECT_EQ(settled(loaders_on_indices(StartMethod::fork), LoaderPart::index_copies), 0);
  for (const StartMethod start : {StartMethod::spawn, StartMethod::forkserver}) {
    EXPECT_EQ(settled(loaders_on_indices(start), LoaderPart::index_copies), 320 * GiB);
    EXPECT_EQ(starting_memory(loaders_on_indices(start), Guess::best)[LoaderPart::pickling], 80 * GiB);
  }
  EXPECT_EQ(settled(loaders_on_indices(StartMethod::spawn, true), LoaderPart::index_copies), 32 * GiB);
}

TEST(LoaderMemory, AFirstRunKeepsWhatItBuiltAndALaterOneMapsIt) {
  const Loaders loaders = loaders_on_indices(StartMethod::fork);
  EXPECT_EQ(settled(loaders, LoaderPart::indices), 17 * GiB);
  EXPECT_EQ(settled(loaders, LoaderPart::indices, Guess::low), 8 * GiB);
  EXPECT_EQ(starting_memory(loaders, Guess::best)[LoaderPart::index_building], 2 * GiB);
  EXPECT_EQ(page_cache_bytes(loaders), 1014 * GiB);
}

TEST(LoaderMemory, BatchesWaitInShmUnlessTheyArePinned) {
  Loaders loaders{.ranks = 2, .workers = 3, .prefetch = 4, .batch = {5 * MiB}};
  EXPECT_EQ(settled(loaders, LoaderPart::shared_batches), 5 * MiB * 2 * 13);
  EXPECT_EQ(settled(loaders, LoaderPart::pinned_batches), 0);
  loaders.pins = true;
  EXPECT_EQ(settled(loaders, LoaderPart::shared_batches), 5 * MiB * 2 * 3);
  EXPECT_EQ(settled(loaders, LoaderPart::pinned_batches), 8 * MiB * 2 * 13);
  loaders.workers = 0;
  EXPECT_EQ(settled(loaders, LoaderPart::shared_batches, Guess::high), 0);
}

TEST(LoaderMemory, AFileCacheTakesTheIndicesAndTheDataOnlyIfItTakesRandomReads) {
  Loaders loaders = loaders_on_indices(StartMethod::fork);
  loaders.file_cache = FileCache{};
  EXPECT_EQ(settled(loaders, LoaderPart::file_cache), 14 * GiB);
  EXPECT_EQ(settled(loaders, LoaderPart::file_cache, Guess::high), 1014 * GiB);
  loaders.file_cache = FileCache{.takes_random_reads = true};
  EXPECT_EQ(settled(loaders, LoaderPart::file_cache), 1014 * GiB);
  loaders.file_cache = FileCache{.most_bytes = 100 * GiB, .takes_random_reads = true};
  EXPECT_EQ(settled(loaders, LoaderPart::file_cache), 100 * GiB);
}

TEST(LoaderMemory, TheRangeIsInOrderAndGrowsWithEveryWorker) {
  for (int kind = 0; kind < 64; ++kind) {
    Loaders loaders = loaders_on_indices(kind % 2 == 0 ? StartMethod::fork : StartMethod::spawn);
    loaders.pins = kind / 2 % 2 == 1;
    loaders.prefetch = kind / 4 % 2 == 1 ? 256 : 1;
    if (kind / 8 % 2 == 1) loaders.evaluation_batch = {GiB};
    loaders.workers = kind / 16;
    const auto total = [&](Guess guess) { return settled_memory(loaders, guess).total(); };
    const int64_t best = total(Guess::best);
    EXPECT_LE(total(Guess::low), best) << kind;
    EXPECT_LE(best, total(Guess::high)) << kind;
    ++loaders.workers;
    EXPECT_GT(total(Guess::best), best) << kind;
  }
}

}  // namespace
}  // namespace willfit
