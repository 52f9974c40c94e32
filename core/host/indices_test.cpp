#include "host/indices.h"

#include <gmock/gmock.h>

#include "base/bytes.h"
#include "base/error.h"

namespace willfit {
namespace {

// 100 samples an epoch.
constexpr Shard hundred{.documents = 30, .tokens = 1001};
constexpr Demand one_epoch{.sequence_length = 10};

TEST(Indices, OneEpochHasADocumentASampleAndAShuffleIndex) {
  const Indices indices = size_indices({hundred}, one_epoch, {});
  EXPECT_EQ(indices.cached, 4 * 30 + 8 * 101 + 4 * 100);
  EXPECT_EQ(indices.own, 4 * 30);
  EXPECT_EQ(size_indices({hundred}, one_epoch, {.offsets = IndexRules::Offsets::int64}).cached,
            indices.cached + int64_t{8} * 101);
  EXPECT_EQ(size_indices({hundred}, one_epoch, {.caches_shards = false}).own, indices.all());
}

TEST(Indices, CoverWholeEpochs) {
  const auto asked_for = [](int64_t samples) { return size_indices({hundred}, {1, samples, 10}, {}); };
  EXPECT_EQ(asked_for(1).all(), asked_for(100).all());
  EXPECT_EQ(asked_for(101).epochs, 2);
  EXPECT_EQ(asked_for(101).cached, 4 * 60 + 8 * 201 + 4 * 200);
}

TEST(Indices, OffsetsWidenWhenTheDocumentsOutgrowInt32) {
  const auto cached = [](int64_t documents) {
    return size_indices({{.documents = documents, .tokens = 100 * GiB + 1}}, {.sequence_length = GiB}, {}).cached;
  };
  EXPECT_EQ(cached(int64_t{INT32_MAX} + 1) - cached(INT32_MAX), 4 + 8 * 101);
}

TEST(Indices, AWeightSetsItsShardsEpochsAndTheBlendIsPrivateWithoutAFolder) {
  const std::vector<Shard> shards{{30, 1001, 9}, {30, 1001, 1}};
  const Demand demand{1, 500, 10};
  const Indices indices = size_indices(shards, demand, {});
  EXPECT_EQ(indices.epochs, 5);
  EXPECT_EQ(indices.own, 2 * 4 * 30 + 10 * 500);
  EXPECT_EQ(size_indices(shards, demand, {.blend_has_margin = true}).own, 2 * 4 * 30 + 10 * 503);
  EXPECT_EQ(size_indices(shards, demand, {.caches_blend = true}).cached, indices.cached + int64_t{10} * 500);
}

TEST(Indices, WithoutWeightsEachShardIsReadOnce) {
  const Indices indices = size_indices({hundred, hundred}, {1, 5000, 10}, {});
  EXPECT_EQ(indices.epochs, 1);
  EXPECT_EQ(indices.own, 2 * 4 * 30 + 10 * 200);
}

TEST(Indices, AnEmptySplitHasNoneAndAnAbsurdOneIsAnError) {
  EXPECT_EQ(size_indices({hundred}, {0, 100, 10}, {}).all(), 0);
  EXPECT_THROW(size_indices({hundred}, {1, int64_t{1} << 48, 1 << 20}, {}), Error);
}

}  // namespace
}  // namespace willfit
