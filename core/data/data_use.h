// A data set as one job meets it, and what the report says of that.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/survey.h"

namespace willfit {

struct DataUse {
  std::string file;
  std::shared_ptr<const DataSurvey> survey;
  std::vector<int64_t> image_tokens;  // for each of the survey's sizes. Empty if the job takes no images
  std::optional<int64_t> cap;         // the job's, where a row passes it
  bool drops_long_rows = false;       // in place of cutting them at the cap
  bool joins_rows = false;            // so that no single one decides the memory
  int64_t rows_in_step = 0;           // 0 unless it trains

  // Of all good rows, with their images.
  Lengths lengths() const;
  // The same of one of them, without the cost of the rest.
  int64_t longest_row() const;
  // The index of the size that takes the most tokens.
  std::optional<size_t> largest_image() const;
};

// The `data` of the JSON. `fitting_tokens` is the longest row that fits, for a job whose rows do not all fit.
Value data_answer(const DataUse& use, std::optional<int64_t> fitting_tokens);

}  // namespace willfit
