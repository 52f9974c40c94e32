#include "clusters/located.h"

#include <algorithm>

#include "base/text.h"

namespace willfit {

Located Located::part(const Value* value, std::string key, int line) const {
  Located result = *this;
  result.value_ = value;
  result.key_ = std::move(key);
  if (line > 0) result.line_ = line;
  return result;
}

Located Located::operator[](std::string_view key) const {
  const Value::Entry* found = nullptr;
  if (is_map()) {
    for (const Value::Entry& entry : *value_->get<Value::Map>()) {
      if (entry.key == key) found = &entry;
    }
  }
  return part(found ? &found->value : nullptr, std::string(key), found ? found->line : 0);
}

std::vector<Located> Located::items() const {
  std::vector<Located> result;
  if (is_map()) {
    for (const Value::Entry& entry : *value_->get<Value::Map>())
      result.push_back(part(&entry.value, entry.key, entry.line));
  } else if (const auto* list = value_ ? value_->get<Value::List>() : nullptr) {
    for (const Value& item : *list) {
      const auto* entries = item.get<Value::Map>();
      result.push_back(part(&item, "", entries && !entries->empty() ? entries->front().line : 0));
    }
  }
  return result;
}

std::string Located::text() const {
  if (!*this || is_map() || value_->get<Value::List>()) return {};
  const auto* string = value_->get<std::string>();
  return string ? *string : value_->quoted();
}

std::string Located::where() const {
  return line_ > 0 ? willfit::text("{}:{}", document_->name, line_) : document_->name;
}

std::string Located::where_of(const std::string& word) const {
  const Value alone(word);
  return part(&alone, key_, line_).at_text().where();
}

Located Located::at_text(int from) const {
  const std::string whole = text();
  const size_t start = std::min(whole.find_first_not_of(" \n"), whole.size());
  const std::string first_word = whole.substr(start, whole.find_first_of(" \n", start) - start);
  const auto blank_lines = static_cast<int>(std::ranges::count(whole.substr(0, start), '\n'));
  for (int line = std::max({from, line_, 1}); line <= std::ssize(*lines_); ++line) {
    if ((*lines_)[line - 1].find(first_word) != std::string::npos) return part(value_, key_, line - blank_lines);
  }
  return *this;
}

}  // namespace willfit
