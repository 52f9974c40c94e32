#include "diagnose/sieve.h"

#include <algorithm>
#include <utility>

#include "diagnose/signs.h"

namespace willfit {
namespace {

constexpr size_t blocks_at_each_end = 32;
constexpr int blocks_for_a_phrase = 2;
constexpr size_t most_kept = 192;
constexpr size_t most_samples = 32;

std::vector<std::string> cues(size_t& sign_count) {
  std::vector<std::string> phrases = sign_phrases();
  phrases.insert(phrases.end(), {"Traceback (most recent", "Killed\n", "Killed\r", "Killed  ", "NVIDIA-SMI"});
  sign_count = phrases.size();
  phrases.insert(phrases.end(), {"allocated", " alloc:", "Max_MA ", "memory:", "memory usage", "memory used", "gpu_mem",
                                 "gpu mem", "mem_used", "memory(GiB)"});
  return phrases;
}

// In runs of a fixed length, which compilers turn into vector instructions.
int64_t count_lines(std::string_view written) {
  constexpr size_t run = 128;
  int64_t count = 0;
  for (; written.size() >= run; written.remove_prefix(run)) {
    const char* bytes = written.data();
    uint8_t in_run = 0;
    for (size_t i = 0; i < run; ++i) in_run += bytes[i] == '\n' ? 1 : 0;
    count += in_run;
  }
  return count + std::ranges::count(written, '\n');
}

}  // namespace

Sieve::Sieve() : finder_(cues(sign_count_)), blocks_with_(sign_count_), keep_until_(blocks_at_each_end) {}

void Sieve::feed(std::string_view chunk) {
  while (!chunk.empty()) {
    const size_t taken = std::min(chunk.size(), block_size - open_.size());
    open_.append(chunk.substr(0, taken));
    chunk.remove_prefix(taken);
    if (open_.size() == block_size) close_block();
  }
}

void Sieve::sample(const Block& block) {
  if (blocks_with_readings_++ % sample_every_ != 0) return;
  samples_.push_back(block);
  if (samples_.size() < most_samples) return;
  for (size_t i = 1; i < most_samples / 2; ++i) samples_[i] = std::move(samples_[2 * i]);
  samples_.resize(most_samples / 2);
  sample_every_ *= 2;
}

void Sieve::close_block() {
  Block block{.index = blocks_++, .excerpt = {.first_line = lines_ + 1, .bytes = std::exchange(open_, {})}};
  const std::string& bytes = block.excerpt.bytes;
  lines_ += count_lines(bytes);

  std::vector<PhraseFinder::Hit> hits = finder_.find(bytes);
  if (!recent_.empty()) {
    const std::string seam = recent_.back().excerpt.bytes.substr(block_size - PhraseFinder::longest) +
                             bytes.substr(0, PhraseFinder::longest);
    for (const PhraseFinder::Hit hit : finder_.find(seam)) hits.push_back(hit);
  }
  std::vector<bool> seen(sign_count_);
  bool has_news = false;
  bool has_reading = false;
  for (const PhraseFinder::Hit hit : hits) {
    if (hit.phrase >= sign_count_) {
      has_reading = true;
    } else if (!seen[hit.phrase] && blocks_with_[hit.phrase] < blocks_for_a_phrase) {
      seen[hit.phrase] = has_news = true;
      ++blocks_with_[hit.phrase];
    }
  }

  if (has_news && kept_.size() < most_kept) {
    if (!recent_.empty()) kept_.emplace(recent_.back().index, recent_.back().excerpt);
    keep_until_ = std::max(keep_until_, block.index + 2);
  }
  if (block.index < keep_until_) kept_.emplace(block.index, block.excerpt);
  if (has_reading) sample(block);
  recent_.push_back(std::move(block));
  if (recent_.size() > blocks_at_each_end) recent_.pop_front();
}

std::vector<Excerpt> Sieve::finish() {
  if (!open_.empty()) close_block();
  for (Block& block : recent_) kept_.emplace(block.index, std::move(block.excerpt));
  for (Block& block : samples_) kept_.emplace(block.index, std::move(block.excerpt));
  std::vector<Excerpt> excerpts;
  int64_t next = -1;
  for (auto& [index, excerpt] : kept_) {
    if (index == next) {
      excerpts.back().bytes += excerpt.bytes;
    } else {
      excerpts.push_back(std::move(excerpt));
    }
    next = index + 1;
  }
  return excerpts;
}

}  // namespace willfit
