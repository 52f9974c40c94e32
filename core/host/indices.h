// The arrays through which Megatron-Core's GPTDataset and BlendedDataset find a sample (megatron/core/datasets).
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace willfit {

// One pair of .bin and .idx files.
struct Shard {
  int64_t documents = 0;
  int64_t tokens = 0;
  double weight = 0;  // in its blend; all of them are 0 where none are given
};

// What one of training, validation and testing asks of its shards.
struct Demand {
  double share = 1;                // of each shard's documents
  std::optional<int64_t> samples;  // nothing means one epoch
  int64_t sequence_length = 1;
};

struct IndexRules {
  enum class Offsets : uint8_t { int32, int64, narrowest };

  Offsets offsets = Offsets::narrowest;  // in the sample index
  bool blend_has_margin = false;         // it is as long as its shards' samples with their 0.5% to spare
  bool caches_shards = true;
  bool caches_blend = false;
  bool blends_one_shard = true;  // if it has a weight
};

struct Indices {
  int64_t own = 0;       // that every rank builds for itself
  int64_t cached = 0;    // that the first rank builds and saves, and the others map
  int64_t building = 0;  // temporaries, at their highest
  int64_t shards = 0;
  int64_t epochs = 0;  // the most of any shard

  int64_t all() const { return own + cached; }
};

Indices size_indices(const std::vector<Shard>& shards, const Demand& demand, const IndexRules& rules);

// The ends and the middle of a range.
enum class Guess : uint8_t { low, best, high };
inline constexpr std::array guesses{Guess::low, Guess::best, Guess::high};

// A job's data set, as far as it bears on the host.
struct Corpus {
  struct Sizes {
    std::array<Indices, 3> splits;  // training, validation and testing
    int64_t index_files = 0;        // .idx
    int64_t data_files = 0;
  };

  std::array<Sizes, guesses.size()> sizes;
  bool maps_lazily = false;  // a cached index is not opened before its first use, and so not pickled
  bool starts_test_loader = false;
  int64_t sample_scratch = 0;  // while a sample is made

  const Sizes& at(Guess guess) const { return sizes[static_cast<size_t>(guess)]; }
  bool has_indices() const { return at(Guess::best).splits[0].shards > 0; }
};

}  // namespace willfit
