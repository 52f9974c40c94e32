// What a row of data means: the columns that make up its sequences, and its images.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/row_source.h"

namespace willfit {

// Column names, in lower case. Spaces separate the spellings of one.
struct RowForm {
  std::string name;
  std::string prompt;  // text or messages
  std::string answer = {};
  std::string other_answer = {};
  bool is_dialogue = false;      // plain text stands for turns of a chat
  bool may_lack_prompt = false;  // the answers hold it
};

struct RowMeaning {
  std::vector<Sample> samples;  // the row is as long as the longest of them
  std::vector<Value> images;    // each a path, a URL, or its width and height
  int64_t given_tokens = 0;     // of a row that is tokenised already
  std::string problem;
};

class RowInterpreter {
 public:
  // The file's form is the commonest among `first_rows`.
  RowInterpreter(const DataQuestion& question, std::string end_of_text, const std::vector<FileRow>& first_rows);

  RowMeaning read(const Value& row) const;

  // `joined` where no known column was found, and all text is taken together.
  std::string_view form() const { return forms_.front().name; }
  const std::vector<std::string>& columns() const { return columns_; }

 private:
  RowMeaning read_as(const RowForm& form, const Value& row) const;

  std::vector<RowForm> forms_;  // the file's first
  std::vector<std::string> columns_;
  std::string end_of_text_;
  bool prompts_only_;
};

}  // namespace willfit
