#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "settings/sources.h"

namespace willfit {

// A part of a document with its place. What is absent, null or of another type reads as empty.
class Located {
 public:
  // Both must outlive it. `lines` are those of the file, where it can be read again.
  Located(const Document& document, const std::vector<std::string>& lines)
      : document_(&document), lines_(&lines), value_(&document.content) {}

  explicit operator bool() const { return value_ && !value_->is_null(); }
  Located operator[](std::string_view key) const;
  // A list's items, or a map's values.
  std::vector<Located> items() const;
  bool is_map() const { return value_ && value_->get<Value::Map>(); }

  bool is(const Located& other) const { return value_ == other.value_; }

  const std::string& key() const { return key_; }
  // A string, a number or a flag as written.
  std::string text() const;
  int line() const { return line_; }
  std::string where() const;
  // The same, placed where its text starts: the parser only places keys. The search starts at `from` or at its key.
  Located at_text(int from = 0) const;
  // The place of a word in its text, which may run over several lines.
  std::string where_of(const std::string& word) const;

 private:
  Located part(const Value* value, std::string key, int line) const;

  const Document* document_;
  const std::vector<std::string>* lines_;
  const Value* value_;
  std::string key_;
  int line_ = 0;
};

}  // namespace willfit
