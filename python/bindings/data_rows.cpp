#include "data_rows.h"

#include "base/error.h"
#include "values.h"

namespace willfit {
namespace {

namespace nb = nanobind;

// Passes each question on to a willfit.inputs.data.DataFile.
class PythonRows final : public RowSource {
 public:
  explicit PythonRows(nb::object file) : file_(std::move(file)) {}

  std::vector<FileRow> next_rows() override {
    const auto batch = nb::cast<nb::list>(file_.attr("next_rows")());
    std::vector<FileRow> rows;
    rows.reserve(batch.size());
    for (const nb::handle given : batch) {
      const auto fields = nb::borrow<nb::tuple>(given);
      FileRow& row = rows.emplace_back(FileRow{nb::cast<int64_t>(fields[0]), {}, from_python_string(fields[2])});
      try {
        row.content = from_python(fields[1], {});
      } catch (const BadInput& error) {
        row.problem = error.what();
      }
    }
    return rows;
  }

  TokenizerFacts tokenizer() override {
    const nb::object facts = file_.attr("tokenizer_facts")();
    return {from_python_string(facts[0]), nb::cast<bool>(facts[1]), from_python_string(facts[2])};
  }

  std::vector<TokenCount> count(const std::vector<Sample>& samples) override {
    nb::list given;
    for (const Sample& sample : samples) given.append(nb::make_tuple(to_python(sample.body), to_python(sample.extras)));
    std::vector<TokenCount> counts;
    counts.reserve(samples.size());
    const nb::object answers = file_.attr("count")(given);
    for (const nb::handle answer : answers) {
      const bool is_count = nb::isinstance<nb::int_>(answer);
      counts.push_back(is_count ? TokenCount{nb::cast<int64_t>(answer)} : TokenCount{0, from_python_string(answer)});
    }
    return counts;
  }

  ImageSize image_size(const std::string& reference) override {
    const nb::object size = file_.attr("image_size")(to_python_string(reference));
    return {nb::cast<int64_t>(size[0]), nb::cast<int64_t>(size[1])};
  }

 private:
  nb::object file_;
};

using KeptSurvey = std::shared_ptr<const DataSurvey>;

}  // namespace

KeptSurvey survey_through(nb::handle sources, const DataQuestion& question) {
  const nb::tuple files = nb::make_tuple(to_python_string(question.path), to_python_string(question.tokenizer),
                                         to_python_string(question.chat_template));
  const nb::tuple key = nb::make_tuple(files, to_python_string(question.column), question.prompts_only);
  const auto kept = nb::cast<nb::dict>(sources.attr("surveys"));
  if (!kept.contains(key)) {
    PythonRows rows(sources.attr("open_data")(*files));
    auto survey = std::make_unique<KeptSurvey>(std::make_shared<const DataSurvey>(survey_rows(question, rows)));
    kept[key] = nb::capsule(survey.release(), [](void* own) noexcept { delete static_cast<KeptSurvey*>(own); });
  }
  return *static_cast<KeptSurvey*>(nb::cast<nb::capsule>(kept[key]).data());
}

}  // namespace willfit
