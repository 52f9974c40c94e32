#include "host/indices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/bytes.h"

namespace willfit {
namespace {

constexpr double margin = 1.005;
constexpr int64_t blend_entry = 2 + 8;  // which shard, and which of its samples

int64_t whole(double count) {
  if (count > static_cast<double>(largest_size)) throw_too_large();
  return static_cast<int64_t>(std::ceil(count));
}

// gpt_dataset.py: _build_document_sample_shuffle_indices. Gives the samples that the shard can supply.
int64_t add_shard(Indices& indices, const Shard& shard, const Demand& demand, const IndexRules& rules) {
  const int64_t documents = std::llround(static_cast<double>(shard.documents) * demand.share);
  const int64_t tokens = std::max<int64_t>(whole(static_cast<double>(shard.tokens) * demand.share), 1);
  // Indices cover whole epochs, and a sample takes one more token for its last label.
  const int64_t epochs = ceil_div(checked_product(demand.samples.value_or(0), demand.sequence_length) + 1, tokens);
  const int64_t entries = checked_product(documents, epochs);
  const int64_t samples = (checked_product(tokens, epochs) - 1) / demand.sequence_length;

  const bool wide = rules.offsets == IndexRules::Offsets::int64 ||
                    (rules.offsets == IndexRules::Offsets::narrowest && entries > INT32_MAX);
  const int64_t document_index = checked_product(entries, 4);
  const int64_t sample_index = checked_product(samples + 1, wide ? 16 : 8);
  const int64_t shuffle_index = checked_product(samples, samples >= int64_t{UINT32_MAX} - 1 ? 8 : 4);
  int64_t& holder = rules.caches_shards ? indices.cached : indices.own;
  holder = checked_sum(holder, document_index + sample_index + shuffle_index);
  indices.own = checked_sum(indices.own, checked_product(documents, 4));  // the ids of the split's documents
  // numpy.mgrid makes two planes of int64, and a third while it scales each.
  indices.building = std::max(indices.building, checked_product(entries, 24));
  indices.epochs = std::max(indices.epochs, epochs);
  return samples;
}

}  // namespace

// blended_megatron_dataset_builder.py: _build_blended_dataset_splits.
Indices size_indices(const std::vector<Shard>& shards, const Demand& demand, const IndexRules& rules) {
  if (shards.empty() || demand.share <= 0) return {};
  const double weights =
      std::accumulate(shards.begin(), shards.end(), 0.0, [](double sum, const Shard& one) { return sum + one.weight; });
  const bool blends = shards.size() > 1 || (weights > 0 && rules.blends_one_shard);
  Indices indices{.shards = std::ssize(shards)};
  int64_t supplied = 0;
  for (const Shard& shard : shards) {
    Demand own = demand;
    // Without weights each shard is read once, however many samples are wanted.
    const double share = weights > 0 ? shard.weight / weights : 0;
    if (blends) own.samples = whole(static_cast<double>(demand.samples.value_or(0)) * share * margin);
    supplied = checked_sum(supplied, add_shard(indices, shard, own, rules));
  }
  if (!blends) return indices;
  int64_t length = std::min(demand.samples.value_or(supplied), supplied);
  if (weights > 0 && demand.samples && rules.blend_has_margin) length = whole(static_cast<double>(length) * margin);
  int64_t& holder = rules.caches_blend ? indices.cached : indices.own;
  holder = checked_sum(holder, checked_product(length, blend_entry));
  return indices;
}

}  // namespace willfit
