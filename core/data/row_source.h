// What the core needs from outside to measure a data set: the file's syntax, the tokenizer, and the sizes of images.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"

namespace willfit {

// A data file, and how the job would turn its rows into tokens.
struct DataQuestion {
  std::string path;
  std::string tokenizer;      // a hub id or a path
  std::string chat_template;  // in place of the tokenizer's: its text, its file, or a model that has it
  std::string column;         // that holds the text or the messages, where the job names one
  bool prompts_only = false;  // the job writes the answers itself

  auto operator<=>(const DataQuestion&) const = default;
};

struct FileRow {
  int64_t line = 0;  // 0 in a file without lines
  Value content;
  std::string problem;  // with its syntax
};

// One sequence that the model would see.
struct Sample {
  Value body;    // text, or messages for the chat template
  Value extras;  // null, or further variables of the template
};

struct TokenCount {
  int64_t tokens = 0;
  std::string problem;  // the chat template's objection
};

struct ImageSize {
  int64_t width = 0;  // 0 where it is not known
  int64_t height = 0;

  auto operator<=>(const ImageSize&) const = default;
};

struct TokenizerFacts {
  std::string absence;  // why there is no tokenizer. Empty if there is one
  bool has_template = false;
  std::string end_of_text;
};

class RowSource {
 public:
  virtual ~RowSource() = default;

  // Some megabytes of rows, or none at the file's end.
  virtual std::vector<FileRow> next_rows() = 0;
  virtual TokenizerFacts tokenizer() = 0;
  virtual std::vector<TokenCount> count(const std::vector<Sample>& samples) = 0;
  // Of the file at this path, or of a `data:` URL.
  virtual ImageSize image_size(const std::string& reference) = 0;
};

}  // namespace willfit
