#include "frameworks/megatron/data.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/data_size.h"
#include "host/loader_memory.h"

namespace willfit {
namespace {

constexpr size_t splits = 3;
// gpt_dataset.py: MockGPTLowLevelDataset, whose lengths are drawn evenly from 1 to 4095.
constexpr Shard mock_shard{.documents = 100'000, .tokens = int64_t{100'000} * 2048};

IndexRules rules_of(const MegatronData& data, bool has_one_blend) {
  using enum IndexRules::Offsets;
  const IndexRules::Offsets early = data.core < Version{0, 8} ? int32 : int64;
  return {.offsets = data.core < Version{0, 10} ? early : narrowest,
          .blend_has_margin = data.core < Version{0, 11},
          .caches_shards = !data.mock || !data.cache_folder.empty(),
          .caches_blend = !data.cache_folder.empty(),
          .blends_one_shard = has_one_blend};
}

// blended_megatron_dataset_config.py: parse_and_normalize_split takes whatever numbers it finds.
std::array<double, splits> parse_split(const MegatronData& data) {
  if (data.split.empty()) return data.mock ? std::array{1 / 3.0, 1 / 3.0, 1 / 3.0} : std::array{1.0, 0.0, 0.0};
  std::string numbers = data.split;
  std::ranges::replace_if(numbers, [](char letter) { return letter != '.' && (letter < '0' || letter > '9'); }, ' ');
  const std::vector<std::string> words = split(numbers, " ");
  std::array<double, splits> shares{};
  for (size_t i = 0; i < std::min(words.size(), splits); ++i) shares.at(i) = parse_number(words[i]).value_or(-1);
  if (words.size() > splits || std::ranges::max(shares) <= 0 || std::ranges::min(shares) < 0) {
    throw BadInput(text("{} must be up to three shares, for training, validation and testing, such as 969,30,1, and "
                        "not '{}'",
                        data.split_setting.name, data.split),
                   data.split_setting.where);
  }
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return shares;
}

void require_weights(const MegatronBlend& blend) {
  if (blend.weights.empty()) return;
  const auto [least, most] = std::ranges::minmax(blend.weights);
  if (least >= 0 && most > 0 && most < 1e30) return;
  throw BadInput(text("the weights in {} must be from 0 to 1e30, and not all 0", blend.setting.name),
                 blend.setting.where);
}

// Megatron takes words that do not pair up as prefixes, the numbers too, and then finds no such files.
void refuse_unpaired(Reader& reader, const MegatronBlend& blend) {
  const auto is_number = [](const std::string& word) { return parse_number(word).has_value(); };
  const auto numbers = std::ranges::count_if(blend.prefixes, is_number);
  if (!blend.weights.empty() || numbers == 0 || numbers == std::ssize(blend.prefixes)) return;
  reader.refuse(blend.setting, text("The weights and the paths in {} do not pair up.", blend.setting.name),
                "Put one weight before each path, or none before any.");
}

BlendFiles files_of(Reader& reader, const MegatronData& data, const MegatronBlend& blend, const Demand& demand,
                    size_t split) {
  if (data.mock) return {{{{mock_shard}}, {{mock_shard}}, {{mock_shard}}}};
  require_weights(blend);
  refuse_unpaired(reader, blend);
  return size_blend(reader, blend, demand, data.vocabulary, split == 0);
}

void add_split(Corpus& corpus, size_t split, const BlendFiles& files, const Demand& demand, const IndexRules& rules) {
  for (size_t guess = 0; guess < guesses.size(); ++guess) {
    std::vector<Shard> shards;
    for (const IndexFile& file : files.at(guess)) shards.push_back(file.shard);
    corpus.sizes.at(guess).splits.at(split) = size_indices(shards, demand, rules);
  }
}

void add_files(Corpus& corpus, const BlendFiles& files) {
  for (size_t guess = 0; guess < guesses.size(); ++guess) {
    Corpus::Sizes& sizes = corpus.sizes.at(guess);
    for (const IndexFile& file : files.at(guess)) {
      sizes.index_files = checked_sum(sizes.index_files, file.bytes);
      sizes.data_files = checked_sum(sizes.data_files, file.data_bytes);
    }
  }
}

Corpus size_corpus(Reader& reader, const MegatronData& data) {
  const bool has_one_blend = data.mock || data.blend_per_split[0].prefixes.empty();
  const std::array shares = has_one_blend ? parse_split(data) : std::array{1.0, 1.0, 1.0};
  Corpus corpus;
  BlendFiles files;
  for (size_t split = 0; split < splits; ++split) {
    const Demand demand{shares.at(split), data.samples.at(split), std::max<int64_t>(data.sequence_length, 1)};
    const MegatronBlend& blend = has_one_blend ? data.blend : data.blend_per_split.at(split);
    if (!has_one_blend && blend.prefixes.empty()) continue;
    if (split == 0 || !has_one_blend) {
      files = files_of(reader, data, blend, demand, split);
      add_files(corpus, files);
    }
    add_split(corpus, split, files, demand, rules_of(data, has_one_blend));
  }
  return corpus;
}

// GPTDataset.__getitem__: tokens, labels and positions in int64, the loss's mask in float32, and attention's in bool.
void size_samples(const MegatronData& data, Loaders& loaders, Corpus& corpus) {
  const int64_t tokens = checked_product(data.micro_batch_size, data.sequence_length);
  const int64_t mask = data.creates_attention_mask ? checked_product(data.sequence_length, data.sequence_length) : 0;
  const auto& built = corpus.at(Guess::best).splits;
  loaders.batch = {8 * tokens, 8 * tokens, 8 * tokens, 4 * tokens, checked_product(data.micro_batch_size, mask)};
  if (built[1].shards > 0 && data.samples[1] != 0) loaders.evaluation_batch = loaders.batch;
  corpus.starts_test_loader = data.starts_test_loader && built[2].shards > 0;
  // Masks that are the same for every sample are kept, once for each shard.
  if (!data.resets_masks) loaders.sample_bytes = checked_product(built[0].shards, mask + 12 * data.sequence_length);
  corpus.sample_scratch = checked_product(mask, 8);  // torch.tril(torch.ones(...)) in float32
}

// Python's default differs by release, and willfit does not know the job's.
void state_fork(Reader& reader) {
  Loaders copying = reader.job.loaders;
  if (copying.workers == 0 || copying.start != StartMethod::fork) return;
  copying.start = StartMethod::forkserver;
  const int64_t copy = pickled_bytes(copying, Guess::best);
  if (copy < GiB || !reader.settings.named("start_method").where.empty()) return;
  reader.assume(
      text("Data workers are forked, as up to Python 3.13. From 3.14 each copies {} of indices: add --set "
           "start_method=forkserver.",
           format_bytes(copy)));
}

}  // namespace

MegatronBlend parse_blend(const std::vector<std::string>& words, const Named& setting) {
  MegatronBlend blend{.setting = setting};
  for (size_t i = 0; i + 1 < words.size() && words.size() % 2 == 0; i += 2) {
    const auto weight = parse_number(words[i]);
    if (!weight) break;
    blend.weights.push_back(*weight);
    blend.prefixes.emplace_back(trim(words[i + 1]));
  }
  if (2 * blend.weights.size() == words.size()) return blend;
  return {.prefixes = words, .setting = setting};
}

void read_megatron_data(Reader& reader, const MegatronData& data) {
  Loaders& loaders = reader.job.loaders;
  loaders.ranks = data.ranks_with_loader;
  loaders.workers = data.workers;
  loaders.start = data.start;
  loaders.persistent = data.persistent;
  loaders.pins = data.pins;
  Corpus corpus = size_corpus(reader, data);
  corpus.maps_lazily = data.defers_mapping;
  size_samples(data, loaders, corpus);
  loaders.corpus = std::make_shared<const Corpus>(corpus);
  reader.out.names.workers = data.workers_setting;
  reader.out.way_to_fork = data.way_to_fork;
  state_fork(reader);
  if (data.mock && !(reader.request.dataset_tokens + reader.request.dataset_size).empty()) {
    reader.assume("The job reads none of Megatron's data files, so the data set's size changes nothing.");
  }
}

}  // namespace willfit
