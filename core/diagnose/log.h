#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/passage.h"

namespace willfit {

// Bytes of a log, as they are in its file.
struct Excerpt {
  int64_t first_line = 1;
  std::string bytes;
};

// The text of one or more logs, without colours, boxes and control characters. It is plain ASCII.
class Log {
 public:
  struct Line {
    std::string text;
    size_t prefix = 0;     // the length of the time, rank and level before the program's own words
    size_t offset = 0;     // of those words in the squeezed text
    int64_t number = 0;    // in its file
    int64_t speaker = -1;  // its rank or process, where the prefix shows one
    int64_t rank = -1;
    size_t file = 0;

    std::string_view body() const { return std::string_view(text).substr(prefix); }
  };

  void add(const std::string& name, const std::vector<Excerpt>& excerpts);

  const std::vector<Line>& lines() const { return lines_; }
  const std::vector<std::string>& files() const { return files_; }
  // "train.log:12".
  std::string where(size_t line) const;

  // The lines without their prefixes, squeezed into one text.
  Passage whole() const { return Passage(squeezed_); }
  size_t line_at(size_t offset) const;
  // Up to `length` letters of it that start or end at an offset.
  Passage from(size_t offset, size_t length) const;
  Passage before(size_t offset, size_t length = std::string::npos) const;

 private:
  void add_line(std::string_view written, int64_t number);
  void add_piece(std::string_view written, int64_t number);

  std::vector<std::string> files_;
  std::vector<Line> lines_;
  std::string squeezed_;
};

}  // namespace willfit
