#pragma once

#include <nanobind/nanobind.h>

#include "settings/sources.h"

namespace willfit {

// Passes each question on to the method of the same name of willfit.inputs.sources.Sources.
class PythonSources : public Sources {
 public:
  explicit PythonSources(nanobind::handle sources) : sources_(sources) {}

  std::optional<Document> document(const std::string& path) override;
  Value parse_json(const std::string& written, const std::string& where) override;
  Value parse_document(const std::string& written, const std::string& path, const std::string& name) override;
  std::optional<std::string> script_text(const std::string& path) override;
  Syntax parse_script(const std::string& written, Language language, const std::string& name) override;
  std::optional<std::vector<std::string>> requirements(const std::string& path) override;
  std::optional<Document> local_model(const std::string& name) override;
  std::vector<std::string> known_models() override;
  std::optional<Document> known_model(const std::string& name) override;
  Document hub_model(const std::string& name) override;
  std::optional<Document> model_file(const std::string& name, const std::string& file, bool on_hub) override;
  std::optional<std::string> installed_version(const std::string& package) override;
  std::optional<std::string> variable(const std::string& name) override;
  std::vector<ProbedCard> cards() override;
  int64_t host_ram() override;
  int64_t shm() override;
  std::string system() override;
  std::optional<FilePart> file_part(const FilePlace& file, int64_t offset, int64_t size) override;
  std::vector<std::string> file_names(const FilePlace& folder) override;
  std::shared_ptr<const DataSurvey> survey(const DataQuestion& question) override;
  Flaws flaws() override;

 private:
  nanobind::object ask(const char* method, const std::string& argument) const;

  nanobind::handle sources_;
};

std::vector<std::string> from_python_strings(nanobind::handle strings);

}  // namespace willfit
