#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/log.h"
#include "diagnose/phrase_finder.h"

namespace willfit {

// Takes a log of any size in chunks, and keeps a few MiB of it: its start, its end, what surrounds the first signs
// of each failure, and an even sample of the places that print memory. A log of up to 2 MiB is kept whole.
class Sieve {
 public:
  static constexpr size_t block_size = size_t{32} * 1024;

  Sieve();

  void feed(std::string_view chunk);
  std::vector<Excerpt> finish();

 private:
  struct Block {
    int64_t index = 0;
    Excerpt excerpt;
  };

  void close_block();
  void sample(const Block& block);

  size_t sign_count_ = 0;  // the finder's phrases after these are the cues of readings
  PhraseFinder finder_;
  std::vector<int> blocks_with_;  // each phrase
  std::string open_;
  int64_t blocks_ = 0;
  int64_t lines_ = 0;
  int64_t keep_until_;
  std::deque<Block> recent_;
  std::map<int64_t, Excerpt> kept_;
  std::vector<Block> samples_;
  int64_t blocks_with_readings_ = 0;
  int64_t sample_every_ = 1;
};

}  // namespace willfit
