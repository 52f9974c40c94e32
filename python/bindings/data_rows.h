#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "data/survey.h"

namespace willfit {

// Reads the file through `sources.open_data`, once for each question: the answer is kept in `sources.surveys`.
std::shared_ptr<const DataSurvey> survey_through(nanobind::handle sources, const DataQuestion& question);

}  // namespace willfit
