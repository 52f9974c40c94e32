#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace willfit {

// Finds many phrases at once, in any case. It looks at every fourth place only: a phrase of seven bytes or more has
// four bytes in a row at one of them.
class PhraseFinder {
 public:
  static constexpr size_t shortest = 7;
  static constexpr size_t longest = 96;

  struct Hit {
    size_t at = 0;
    size_t phrase = 0;
  };

  explicit PhraseFinder(std::vector<std::string> phrases);

  // In the order of the text.
  std::vector<Hit> find(std::string_view written) const;

 private:
  struct Piece {
    uint32_t bytes = 0;
    uint16_t phrase = 0;
    uint16_t offset = 0;  // in the phrase
    uint16_t next = 0;    // with the same hash; 0 for none
  };

  void confirm(std::string_view written, size_t at, std::vector<Hit>& hits) const;

  std::vector<std::string> phrases_;
  std::vector<Piece> pieces_;
  std::vector<uint16_t> first_piece_;  // by hash
};

}  // namespace willfit
