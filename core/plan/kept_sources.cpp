#include "plan/kept_sources.h"

#include "data/row_source.h"
#include "settings/syntax.h"

namespace willfit {

const KeptSources::Answer& KeptSources::answer(const Question& question, const std::function<std::any()>& ask) {
  const auto find = [&]() -> const Answer* {
    const std::scoped_lock lock(mutex_);
    const auto found = answers_.find(question);
    return found == answers_.end() ? nullptr : &found->second;
  };
  if (const Answer* known = find()) return *known;
  crew_.at_home([&] {
    if (find()) return;
    Answer fresh;
    try {
      fresh.value = ask();
    } catch (...) {
      fresh.error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    answers_.emplace(question, std::move(fresh));
  });
  return *find();
}

template <typename Ask>
auto KeptSources::kept(const Question& question, Ask ask) {
  const Answer& found = answer(question, ask);
  if (found.error) std::rethrow_exception(found.error);
  return std::any_cast<decltype(ask())>(found.value);
}

std::optional<Document> KeptSources::document(const std::string& path) {
  return kept({"document", path}, [&] { return sources_.document(path); });
}

Value KeptSources::parse_json(const std::string& written, const std::string& where) {
  return kept({"parse_json", written, where}, [&] { return sources_.parse_json(written, where); });
}

Value KeptSources::parse_document(const std::string& written, const std::string& path, const std::string& name) {
  return kept({"parse_document", written, path, name}, [&] { return sources_.parse_document(written, path, name); });
}

Flaws KeptSources::flaws() {
  return kept({"flaws"}, [&] { return sources_.flaws(); });
}

std::optional<std::string> KeptSources::script_text(const std::string& path) {
  return kept({"script_text", path}, [&] { return sources_.script_text(path); });
}

Syntax KeptSources::parse_script(const std::string& written, Language language, const std::string& name) {
  return kept({"parse_script", name, std::to_string(static_cast<int>(language)), written},
              [&] { return sources_.parse_script(written, language, name); });
}

std::optional<std::vector<std::string>> KeptSources::requirements(const std::string& path) {
  return kept({"requirements", path}, [&] { return sources_.requirements(path); });
}

std::optional<Document> KeptSources::local_model(const std::string& name) {
  return kept({"local_model", name}, [&] { return sources_.local_model(name); });
}

std::vector<std::string> KeptSources::known_models() {
  return kept({"known_models"}, [&] { return sources_.known_models(); });
}

std::optional<Document> KeptSources::known_model(const std::string& name) {
  return kept({"known_model", name}, [&] { return sources_.known_model(name); });
}

Document KeptSources::hub_model(const std::string& name) {
  return kept({"hub_model", name}, [&] { return sources_.hub_model(name); });
}

std::optional<Document> KeptSources::model_file(const std::string& name, const std::string& file, bool on_hub) {
  return kept({on_hub ? "hub_file" : "local_file", name, file},
              [&] { return sources_.model_file(name, file, on_hub); });
}

std::optional<FilePart> KeptSources::file_part(const FilePlace& file, int64_t offset, int64_t size) {
  return kept({"file_part", file.repository, file.path, std::to_string(offset), std::to_string(size)},
              [&] { return sources_.file_part(file, offset, size); });
}

std::vector<std::string> KeptSources::file_names(const FilePlace& folder) {
  return kept({"file_names", folder.repository, folder.path}, [&] { return sources_.file_names(folder); });
}

std::shared_ptr<const DataSurvey> KeptSources::survey(const DataQuestion& question) {
  return kept({"survey", question.path, question.tokenizer, question.chat_template, question.column,
               question.prompts_only ? "prompts" : "rows"},
              [&] { return sources_.survey(question); });
}

std::optional<std::string> KeptSources::installed_version(const std::string& package) {
  return kept({"installed_version", package}, [&] { return sources_.installed_version(package); });
}

std::optional<std::string> KeptSources::variable(const std::string& name) {
  return kept({"variable", name}, [&] { return sources_.variable(name); });
}

std::vector<ProbedCard> KeptSources::cards() {
  return kept({"cards"}, [&] { return sources_.cards(); });
}

int64_t KeptSources::host_ram() {
  return kept({"host_ram"}, [&] { return sources_.host_ram(); });
}

int64_t KeptSources::shm() {
  return kept({"shm"}, [&] { return sources_.shm(); });
}

std::string KeptSources::system() {
  return kept({"system"}, [&] { return sources_.system(); });
}

}  // namespace willfit
