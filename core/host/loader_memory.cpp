#include "host/loader_memory.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace willfit {
namespace {

constexpr int64_t page = 4096;

int64_t choose(Guess guess, const std::array<int64_t, 3>& ends) { return ends[static_cast<size_t>(guess)]; }

const Corpus::Sizes& sizes_of(const Loaders& loaders, Guess guess) {
  static constexpr Corpus::Sizes none;
  return loaders.corpus ? loaders.corpus->at(guess) : none;
}

int64_t sum_of(const Corpus::Sizes& sizes, int64_t Indices::* kind) {
  return sizes.splits[0].*kind + sizes.splits[1].*kind + sizes.splits[2].*kind;
}

// Workers for validation run beside those for training, whether or not they persist.
bool has_loader(const Loaders& loaders, size_t split) {
  if (split == 0) return true;
  if (split == 1) return !loaders.evaluation_batch.empty();
  return loaders.corpus && loaders.corpus->starts_test_loader;
}

int64_t pickled(const Loaders& loaders, size_t split, Guess guess) {
  if (!loaders.corpus || loaders.start == StartMethod::fork) return 0;
  const Indices& indices = loaders.corpus->at(guess).splits[split];
  return loaders.corpus->maps_lazily ? indices.own : indices.all();  // numpy pickles a memmap by value
}

// A forked worker dirties some of its rank's pages, and any other imports everything again. The low and best figures
// are measured (docs/host.md). The high ones are a judgement, for larger stacks and for rows kept as Python objects.
int64_t interpreter(const Loaders& loaders, Guess guess) {
  if (loaders.start == StartMethod::fork) return choose(guess, {5 * MiB, 10 * MiB, 256 * MiB});
  const bool is_megatron = loaders.corpus && loaders.corpus->has_indices();
  return choose(guess, {262 * MiB, is_megatron ? 262 * MiB : from_gib(0.47), from_gib(1.5)});
}

template <typename Round>
int64_t batch_bytes(const std::vector<int64_t>& tensors, Round round) {
  int64_t bytes = 0;
  for (const int64_t tensor : tensors) bytes = checked_sum(bytes, tensor > 0 ? round(tensor) : 0);
  return bytes;
}

// A long queue fills only if an epoch is longer still, which one of validation seldom is.
int64_t queued_batches(const Loaders& loaders, size_t split, Guess guess) {
  const bool fills = guess == Guess::high || (guess == Guess::best && split == 0);
  return checked_product(loaders.workers, fills ? loaders.prefetch : std::min<int64_t>(loaders.prefetch, 2));
}

// One loader of every rank (torch/utils/data/dataloader.py).
void add_loader(LoaderMemory& memory, const Loaders& loaders, size_t split, Guess guess) {
  const auto add = [&](LoaderPart part, int64_t count, int64_t bytes) {
    memory[part] = checked_sum(memory[part], checked_product(checked_product(loaders.ranks, count), bytes));
  };
  const std::vector<int64_t>& tensors = split == 1 ? loaders.evaluation_batch : loaders.batch;
  const int64_t batch = batch_bytes(tensors, [](int64_t bytes) { return round_up(bytes, page); });
  const int64_t held = queued_batches(loaders, split, guess) + loaders.batches_in_hand + (guess == Guess::high);

  // Without workers the rank makes its own samples. A batch being made is there as its rows and as their stack.
  const int64_t scratch = 2 * batch + (loaders.corpus ? loaders.corpus->sample_scratch : 0);
  add(LoaderPart::workers, std::max<int64_t>(loaders.workers, 1),
      loaders.sample_bytes + (guess == Guess::high ? scratch : 0));
  add(LoaderPart::workers, loaders.workers, interpreter(loaders, guess));
  add(LoaderPart::index_copies, loaders.workers, pickled(loaders, split, guess));
  if (loaders.pins) {
    const auto power_of_two = [](int64_t bytes) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(bytes)); };
    add(LoaderPart::pinned_batches, held, batch_bytes(tensors, power_of_two));
  }
  if (loaders.workers == 0) return;
  // The pinning thread empties the queue as fast as it can, so a batch may only pass through /dev/shm.
  int64_t& shared = memory[LoaderPart::shared_batches];
  if (!loaders.pins || guess == Guess::high) {
    add(LoaderPart::shared_batches, held, batch);
  } else {
    shared = std::max(shared, checked_product(guess == Guess::best ? loaders.ranks * loaders.workers : 1, batch));
  }
}

// GCSFuse fetches a whole file once it is read from its start, as every index is. A .bin file's turn comes by chance.
int64_t cached_files(const Loaders& loaders, Guess guess) {
  if (!loaders.file_cache) return 0;
  const FileCache& cache = *loaders.file_cache;
  const Corpus::Sizes& sizes = sizes_of(loaders, guess);
  if (sizes.data_files == 0) return guess != Guess::low && cache.most_bytes < largest_size ? cache.most_bytes : 0;
  const bool has_data = cache.takes_random_reads || guess == Guess::high || sizes.index_files == 0;
  return std::min(cache.most_bytes,
                  sizes.index_files + sum_of(sizes, &Indices::cached) + (has_data ? sizes.data_files : 0));
}

}  // namespace

int64_t LoaderMemory::total() const { return std::accumulate(parts.begin(), parts.end(), int64_t{0}, checked_sum); }

LoaderMemory settled_memory(const Loaders& loaders, Guess guess) {
  LoaderMemory memory;
  memory[LoaderPart::file_cache] = cached_files(loaders, guess);
  const Corpus::Sizes& sizes = sizes_of(loaders, guess);
  // A run that finds no cache builds it on the first rank, which keeps what it built.
  const bool builds = guess != Guess::low && loaders.corpus && !loaders.corpus->maps_lazily;
  memory[LoaderPart::indices] =
      checked_product(loaders.ranks, sum_of(sizes, &Indices::own)) + (builds ? sum_of(sizes, &Indices::cached) : 0);
  for (size_t split = 0; split < sizes.splits.size() && loaders.ranks > 0; ++split) {
    if (has_loader(loaders, split)) add_loader(memory, loaders, split, guess);
  }
  return memory;
}

LoaderMemory starting_memory(const Loaders& loaders, Guess guess) {
  LoaderMemory pickling = settled_memory(loaders, guess);
  // A rank holds each array as bytes and again in the pickle, before the worker has its copy: one copy more than in
  // the end. Ranks leave one barrier and do the same work, so their peaks are taken to coincide. They need not.
  if (loaders.workers > 0) {
    pickling[LoaderPart::pickling] =
        checked_product(guess == Guess::low ? 1 : loaders.ranks, pickled_bytes(loaders, guess));
  }
  const Indices& training = sizes_of(loaders, guess).splits[0];
  LoaderMemory building;
  building[LoaderPart::indices] = pickling[LoaderPart::indices];
  building[LoaderPart::file_cache] = pickling[LoaderPart::file_cache];
  if (training.cached == 0) {
    building[LoaderPart::index_building] = checked_product(guess == Guess::low ? 1 : loaders.ranks, training.building);
  } else if (guess != Guess::low && !loaders.corpus->maps_lazily) {
    building[LoaderPart::index_building] = training.building;
  }
  return building.total() > pickling.total() ? building : pickling;
}

int64_t count_workers(const Loaders& loaders) {
  return loaders.ranks * loaders.workers * (1 + has_loader(loaders, 1) + has_loader(loaders, 2));
}

int64_t worker_cost(const Loaders& loaders, Guess guess) {
  const auto with_workers = [&](int64_t workers) {
    Loaders one = loaders;
    one.ranks = 1;
    one.workers = workers;
    LoaderMemory memory;
    add_loader(memory, one, 0, guess);
    return memory.total();
  };
  return with_workers(2) - with_workers(1);
}

int64_t pickled_bytes(const Loaders& loaders, Guess guess) { return pickled(loaders, 0, guess); }

int64_t page_cache_bytes(const Loaders& loaders) {
  const Corpus::Sizes& sizes = sizes_of(loaders, Guess::best);
  return sizes.index_files + sizes.data_files + sum_of(sizes, &Indices::cached);
}

}  // namespace willfit
