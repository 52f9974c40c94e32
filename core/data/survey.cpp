#include "data/survey.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "data/row_forms.h"

namespace willfit {
namespace {

bool is_longer(const RowLength& one, const RowLength& other) {
  return one.tokens != other.tokens ? one.tokens > other.tokens : one.place.row < other.place.row;
}

// All text in a value but the roles of messages.
void append_words(const Value& value, std::string& words) {
  if (const auto* string = value.get<std::string>()) words += *string;
  if (const auto* items = value.get<Value::List>()) {
    for (const Value& item : *items) append_words(item, words);
  }
  if (const auto* entries = value.get<Value::Map>()) {
    for (const Value::Entry& entry : *entries) {
      if (entry.key != "role") append_words(entry.value, words);
    }
  }
}

class Surveyor {
 public:
  Surveyor(DataSurvey& survey, RowSource& source) : survey_(survey), source_(source) {}

  void add(const std::vector<FileRow>& rows, const RowInterpreter& interpreter) {
    std::vector<RowMeaning> meanings;
    std::vector<Sample> samples;
    meanings.reserve(rows.size());
    samples.reserve(rows.size());
    for (const FileRow& row : rows) {
      meanings.push_back(row.problem.empty() ? interpreter.read(row.content) : RowMeaning{.problem = row.problem});
      std::ranges::move(meanings.back().samples, std::back_inserter(samples));
    }
    const std::vector<TokenCount> counts = count(std::move(samples));
    auto next = counts.begin();
    for (size_t i = 0; i < rows.size(); ++i) {
      RowMeaning& meaning = meanings[i];
      int64_t tokens = meaning.given_tokens;
      for (const auto end = next + std::ssize(meaning.samples); next != end; ++next) {
        tokens = std::max(tokens, next->tokens);
        if (!next->problem.empty()) meaning.problem = next->problem;
      }
      if (rows[i].line == place_.line) survey_.rows_share_lines = true;
      place_ = {place_.row + 1, rows[i].line};
      record(meaning, tokens);
    }
  }

 private:
  std::vector<TokenCount> count(std::vector<Sample> samples) {
    const TokenizerFacts& tokenizer = survey_.tokenizer;
    survey_.needs_tokenizer |= !samples.empty();
    std::vector<int64_t> framing(samples.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      const auto* messages = samples[i].body.get<Value::List>();
      survey_.has_chats |= messages != nullptr;
      if (!messages || tokenizer.has_template) continue;
      framing[i] = tokens_around_message * std::ssize(*messages);
      std::string words;
      append_words(samples[i].body, words);
      append_words(samples[i].extras, words);
      samples[i] = {std::move(words)};
    }
    std::vector<TokenCount> counts = tokenizer.absence.empty() ? source_.count(samples) : estimate(samples);
    for (size_t i = 0; i < counts.size(); ++i) counts[i].tokens += framing[i];
    return counts;
  }

  static std::vector<TokenCount> estimate(const std::vector<Sample>& samples) {
    std::vector<TokenCount> counts;
    counts.reserve(samples.size());
    for (const Sample& sample : samples) {
      const auto bytes = static_cast<double>(sample.body.get<std::string>()->size());
      counts.push_back({static_cast<int64_t>(std::ceil(bytes / bytes_in_token))});
    }
    return counts;
  }

  ImageSize size_of(const Value& image) {
    if (const auto* reference = image.get<std::string>()) return source_.image_size(*reference);
    const auto side = [&](std::string_view key) {
      const Value* found = image.find(key);
      return found && found->get<int64_t>() ? *found->get<int64_t>() : 0;
    };
    if (side("width") > 0 && side("height") > 0) return {side("width"), side("height")};
    for (const std::string_view key : {"bytes", "path", "url"}) {
      if (const Value* inner = image.find(key); inner && !inner->is_null()) return size_of(*inner);
    }
    return {};
  }

  void record(const RowMeaning& meaning, int64_t tokens) {
    if (!meaning.problem.empty()) {
      ++survey_.bad_count;
      if (survey_.bad.size() < Lengths::most_listed) survey_.bad.push_back({place_, meaning.problem});
      return;
    }
    if (meaning.images.empty()) {
      survey_.lengths.add({place_, tokens});
      return;
    }
    for (const Value& image : meaning.images) {
      const auto [entry, is_new] = size_indices_.try_emplace(size_of(image), survey_.sizes.size());
      if (is_new) survey_.sizes.push_back(entry->first);
      survey_.images.push_back(entry->second);
    }
    survey_.image_rows.push_back({{place_, tokens}, survey_.images.size()});
  }

  DataSurvey& survey_;
  RowSource& source_;
  RowPlace place_;
  std::map<ImageSize, uint32_t> size_indices_;
};

}  // namespace

void Lengths::add(const RowLength& row) {
  ++rows_;
  ++rows_by_length_[row.tokens];
  if (longest_.size() == most_listed) {
    if (!is_longer(row, longest_.front())) return;
    std::ranges::pop_heap(longest_, is_longer);
    longest_.pop_back();
  }
  longest_.push_back(row);
  std::ranges::push_heap(longest_, is_longer);
}

int64_t Lengths::rows_over(int64_t tokens) const {
  int64_t over = 0;
  for (auto length = rows_by_length_.upper_bound(tokens); length != rows_by_length_.end(); ++length) {
    over += length->second;
  }
  return over;
}

int64_t Lengths::percentile(int64_t percent) const {
  int64_t wanted = ceil_div(rows_ * percent, 100);
  for (const auto& [tokens, rows] : rows_by_length_) {
    wanted -= rows;
    if (wanted <= 0) return tokens;
  }
  return 0;
}

int64_t Lengths::longest_within(int64_t cap) const {
  const auto over = rows_by_length_.upper_bound(cap);
  return over == rows_by_length_.begin() ? 0 : std::prev(over)->first;
}

std::vector<RowLength> Lengths::longest() const {
  std::vector<RowLength> sorted = longest_;
  std::ranges::sort(sorted, is_longer);
  return sorted;
}

std::string DataSurvey::name_of(const RowPlace& place) const {
  return rows_share_lines ? text("row {}", place.row) : text("line {}", place.line);
}

DataSurvey survey_rows(const DataQuestion& question, RowSource& source) {
  std::vector<FileRow> rows = source.next_rows();
  if (rows.empty()) throw BadInput("it has no rows", question.path);
  DataSurvey survey{.tokenizer = source.tokenizer()};
  const RowInterpreter interpreter(question, survey.tokenizer.end_of_text, rows);
  survey.form = interpreter.form();
  survey.columns = interpreter.columns();
  Surveyor surveyor(survey, source);
  for (; !rows.empty(); rows = source.next_rows()) surveyor.add(rows, interpreter);
  if (survey.lengths.rows() == 0 && survey.image_rows.empty()) {
    const DataSurvey::BadRow& first = survey.bad.front();
    throw BadInput(text("no row can be read. In the first, {}", first.problem),
                   first.place.line > 0 ? text("{}:{}", question.path, first.place.line) : question.path);
  }
  return survey;
}

}  // namespace willfit
