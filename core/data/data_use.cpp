#include "data/data_use.h"

#include <algorithm>

#include "base/bytes.h"

namespace willfit {
namespace {

constexpr int64_t tokens_around_image = 2;  // that mark its start and its end

template <typename Take>
void each_image_row(const DataUse& use, Take take) {
  size_t image = 0;
  for (const DataSurvey::ImageRow& row : use.survey->image_rows) {
    RowLength whole = row.text;
    for (; image < row.images_end && !use.image_tokens.empty(); ++image) {
      whole.tokens += use.image_tokens[use.survey->images[image]] + tokens_around_image;
    }
    take(whole);
  }
}

Value::Map row_answer(const DataSurvey& survey, const RowPlace& place, Value::Entry fact) {
  return {{"row", place.row},
          {"line", place.line > 0 ? Value(place.line) : Value()},
          {"place", survey.name_of(place)},
          std::move(fact)};
}

Value too_long_answer(const DataUse& use, const Lengths& lengths, int64_t fitting_tokens) {
  const int64_t ceiling = use.drops_long_rows ? use.cap.value_or(INT64_MAX) : INT64_MAX;
  const int64_t count = lengths.rows_over(fitting_tokens) - lengths.rows_over(ceiling);
  Value::List listed;
  for (const RowLength& row : lengths.longest()) {
    if (row.tokens <= fitting_tokens || row.tokens > ceiling) continue;
    listed.emplace_back(row_answer(*use.survey, row.place, {"tokens", row.tokens}));
  }
  // In a random order, the first of k among n rows is expected at (n + 1) / (k + 1).
  const int64_t kept = lengths.rows() - lengths.rows_over(ceiling);
  const Value step = use.rows_in_step > 0 ? Value(ceil_div(kept + 1, (count + 1) * use.rows_in_step)) : Value();
  return Value::Map{{"count", count}, {"expected_step", step}, {"rows", listed}};
}

Value images_answer(const DataUse& use) {
  const auto largest = use.largest_image();
  if (!largest) return {};
  const DataSurvey& survey = *use.survey;
  const ImageSize& size = survey.sizes[*largest];
  return Value::Map{{"count", std::ssize(survey.images)},
                    {"largest_size", size.width > 0 ? Value(Value::List{size.width, size.height}) : Value()},
                    {"largest_tokens", use.image_tokens[*largest]}};
}

}  // namespace

Lengths DataUse::lengths() const {
  Lengths all = survey->lengths;
  each_image_row(*this, [&](const RowLength& row) { all.add(row); });
  return all;
}

int64_t DataUse::longest_row() const {
  const int64_t ceiling = drops_long_rows ? cap.value_or(INT64_MAX) : INT64_MAX;
  int64_t longest = survey->lengths.longest_within(ceiling);
  each_image_row(*this, [&](const RowLength& row) {
    if (row.tokens <= ceiling) longest = std::max(longest, row.tokens);
  });
  return longest;
}

std::optional<size_t> DataUse::largest_image() const {
  if (image_tokens.empty()) return std::nullopt;
  return std::ranges::max_element(image_tokens) - image_tokens.begin();
}

Value data_answer(const DataUse& use, std::optional<int64_t> fitting_tokens) {
  const DataSurvey& survey = *use.survey;
  const Lengths lengths = use.lengths();
  const RowLength longest = lengths.longest().front();
  Value::List bad;
  for (const DataSurvey::BadRow& row : survey.bad)
    bad.emplace_back(row_answer(survey, row.place, {"problem", row.problem}));
  Value over_cap;
  if (use.cap) {
    over_cap = Value::Map{{"count", lengths.rows_over(*use.cap)}, {"cap", *use.cap}, {"dropped", use.drops_long_rows}};
  }
  const bool is_estimated = survey.needs_tokenizer && !survey.tokenizer.absence.empty();
  const bool blames_rows = fitting_tokens.value_or(0) > 0 && !use.joins_rows;
  return Value::Map{{"file", use.file},
                    {"rows", lengths.rows()},
                    {"form", survey.form},
                    {"columns", Value::List(survey.columns.begin(), survey.columns.end())},
                    {"estimated", is_estimated},
                    {"median_tokens", lengths.percentile(50)},
                    {"cap_for_99_percent", lengths.percentile(99)},
                    {"longest", row_answer(survey, longest.place, {"tokens", longest.tokens})},
                    {"images", images_answer(use)},
                    {"over_cap", over_cap},
                    {"too_long", blames_rows ? too_long_answer(use, lengths, fitting_tokens.value_or(0)) : Value()},
                    {"bad", Value::Map{{"count", survey.bad_count}, {"rows", bad}}}};
}

}  // namespace willfit
