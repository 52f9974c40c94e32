#include "diagnose/phrase_finder.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

namespace willfit {
namespace {

constexpr size_t stride = 4;
constexpr int hash_bits = 15;

// Setting this bit lowers a letter.
uint32_t folded_at(const char* place) {
  uint32_t bytes = 0;
  std::memcpy(&bytes, place, sizeof bytes);
  return bytes | 0x20202020U;
}

size_t hash(uint32_t bytes) { return (bytes * 2654435761U) >> (32 - hash_bits); }

}  // namespace

PhraseFinder::PhraseFinder(std::vector<std::string> phrases)
    : phrases_(std::move(phrases)), pieces_(1), first_piece_(size_t{1} << hash_bits) {
  for (size_t i = 0; i < phrases_.size(); ++i) {
    const std::string& phrase = phrases_[i];
    assert(phrase.size() >= shortest && phrase.size() <= longest);
    // Many phrases start or end alike, so the pieces come from the middle.
    const size_t start = (phrase.size() - shortest) / 2;
    for (size_t offset = start; offset < start + stride; ++offset) {
      const uint32_t bytes = folded_at(phrase.data() + offset);
      uint16_t& first = first_piece_[hash(bytes)];
      pieces_.push_back({bytes, static_cast<uint16_t>(i), static_cast<uint16_t>(offset), first});
      first = static_cast<uint16_t>(pieces_.size() - 1);
    }
  }
}

void PhraseFinder::confirm(std::string_view written, size_t at, std::vector<Hit>& hits) const {
  const uint32_t bytes = folded_at(written.data() + at);
  for (uint16_t i = first_piece_[hash(bytes)]; i != 0; i = pieces_[i].next) {
    const Piece& piece = pieces_[i];
    if (piece.bytes != bytes || piece.offset > at) continue;
    const std::string& phrase = phrases_[piece.phrase];
    const size_t start = at - piece.offset;
    if (std::ranges::equal(written.substr(start, phrase.size()), phrase,
                           [](char a, char b) { return (a | 0x20) == (b | 0x20); })) {
      hits.push_back({start, piece.phrase});
    }
  }
}

std::vector<PhraseFinder::Hit> PhraseFinder::find(std::string_view written) const {
  std::vector<Hit> hits;
  const uint16_t* first = first_piece_.data();
  for (size_t at = 0; at + stride <= written.size(); at += stride) {
    if (first[hash(folded_at(written.data() + at))] != 0) confirm(written, at, hits);
  }
  std::ranges::sort(hits, [](Hit a, Hit b) { return std::pair(a.at, a.phrase) < std::pair(b.at, b.phrase); });
  return hits;
}

}  // namespace willfit
