// One pass over a data set. What it keeps grows with the rows only where they have images.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/row_source.h"

namespace willfit {

struct RowPlace {
  int64_t row = 0;   // from 1, bad ones included
  int64_t line = 0;  // 0 in a file without lines
};

struct RowLength {
  RowPlace place;
  int64_t tokens = 0;
};

class Lengths {
 public:
  static constexpr size_t most_listed = 1000;

  void add(const RowLength& row);

  int64_t rows() const { return rows_; }
  int64_t rows_over(int64_t tokens) const;
  // The least length that this share of the rows, in percent, does not pass.
  int64_t percentile(int64_t percent) const;
  // That of the longest row within the cap, or 0.
  int64_t longest_within(int64_t cap) const;
  // Up to `most_listed` rows, the longest first.
  std::vector<RowLength> longest() const;

 private:
  int64_t rows_ = 0;
  std::map<int64_t, int64_t> rows_by_length_;
  std::vector<RowLength> longest_;  // a heap with the shortest on top
};

struct DataSurvey {
  struct BadRow {
    RowPlace place;
    std::string problem;
  };
  // An image's tokens depend on the job's settings, so these are not among `lengths` yet.
  struct ImageRow {
    RowLength text;
    size_t images_end = 0;  // in `images`
  };

  std::string form;
  std::vector<std::string> columns;
  TokenizerFacts tokenizer;
  bool needs_tokenizer = false;
  bool has_chats = false;
  bool rows_share_lines = false;
  Lengths lengths;
  std::vector<ImageRow> image_rows;
  std::vector<uint32_t> images;  // each an index of `sizes`
  std::vector<ImageSize> sizes;
  int64_t bad_count = 0;
  std::vector<BadRow> bad;  // the first `Lengths::most_listed`

  // "line 12", or "row 12" where lines do not tell the rows apart.
  std::string name_of(const RowPlace& place) const;
};

// Without a tokenizer. Without a chat template, a message takes what ChatML adds to it.
inline constexpr double bytes_in_token = 3.5;
inline constexpr int64_t tokens_around_message = 5;

// Throws BadInput if no row can be read.
DataSurvey survey_rows(const DataQuestion& question, RowSource& source);

}  // namespace willfit
