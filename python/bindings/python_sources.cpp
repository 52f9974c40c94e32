#include "python_sources.h"

#include <array>

#include "base/error.h"
#include "data_rows.h"
#include "syntax_trees.h"
#include "values.h"

namespace willfit {
namespace {

namespace nb = nanobind;

Document to_document(const nb::object& document) {
  const std::string name = from_python_string(document.attr("name"));
  return {name, from_python(document.attr("content"), name)};
}

template <typename Convert>
auto unless_none(const nb::object& answer, Convert convert) -> std::optional<decltype(convert(answer))> {
  if (answer.is_none()) return std::nullopt;
  return convert(answer);
}

// The core goes on after some broken text, so the refusal has to be its own kind.
nb::object parse_or_refuse(const nb::object& parse, const auto&... arguments) {
  try {
    return parse(arguments...);
  } catch (const nb::python_error& error) {
    if (!error.matches(nb::module_::import_("willfit.errors").attr("BadInputError"))) throw;
    throw BadInput(from_python_string(error.value().attr("message")), from_python_string(error.value().attr("where")));
  }
}

}  // namespace

std::vector<std::string> from_python_strings(nb::handle strings) {
  std::vector<std::string> result;
  for (const nb::handle string : strings) result.push_back(from_python_string(string));
  return result;
}

nb::object PythonSources::ask(const char* method, const std::string& argument) const {
  return sources_.attr(method)(to_python_string(argument));
}

std::optional<Document> PythonSources::document(const std::string& path) {
  return unless_none(ask("document", path), to_document);
}

Value PythonSources::parse_json(const std::string& written, const std::string& where) {
  const nb::bytes bytes(written.data(), written.size());  // of a file that may hold anything
  return from_python(parse_or_refuse(sources_.attr("parse_json"), bytes, to_python_string(where)), where);
}

Value PythonSources::parse_document(const std::string& written, const std::string& path, const std::string& name) {
  const nb::object parse = sources_.attr("parse_document");
  return from_python(parse(to_python_string(written), to_python_string(path), to_python_string(name)), name);
}

std::optional<std::string> PythonSources::script_text(const std::string& path) {
  return unless_none(ask("script_text", path), from_python_string);
}

Syntax PythonSources::parse_script(const std::string& written, Language language, const std::string& name) {
  const char* spelt = std::array{"python", "notebook", "shell"}[static_cast<size_t>(language)];
  const nb::object parse = sources_.attr("parse_script");
  return from_python_tree(parse_or_refuse(parse, to_python_string(written), spelt, to_python_string(name)), name);
}

std::optional<std::vector<std::string>> PythonSources::requirements(const std::string& path) {
  return unless_none(ask("requirements", path), from_python_strings);
}

std::optional<Document> PythonSources::local_model(const std::string& name) {
  return unless_none(ask("local_model", name), to_document);
}

std::vector<std::string> PythonSources::known_models() { return from_python_strings(sources_.attr("known_models")()); }

std::optional<Document> PythonSources::known_model(const std::string& name) {
  return unless_none(ask("known_model", name), to_document);
}

Document PythonSources::hub_model(const std::string& name) { return to_document(ask("hub_model", name)); }

std::optional<Document> PythonSources::model_file(const std::string& name, const std::string& file, bool on_hub) {
  return unless_none(sources_.attr("model_file")(to_python_string(name), to_python_string(file), on_hub), to_document);
}

std::optional<std::string> PythonSources::installed_version(const std::string& package) {
  return unless_none(ask("installed_version", package), from_python_string);
}

std::optional<std::string> PythonSources::variable(const std::string& name) {
  return unless_none(ask("variable", name), from_python_string);
}

int64_t PythonSources::shm() { return nb::cast<int64_t>(sources_.attr("shm")()); }

int64_t PythonSources::host_ram() { return nb::cast<int64_t>(sources_.attr("host_ram")()); }

std::string PythonSources::system() { return from_python_string(sources_.attr("system")()); }

std::optional<FilePart> PythonSources::file_part(const FilePlace& file, int64_t offset, int64_t size) {
  const nb::object part =
      sources_.attr("file_part")(to_python_string(file.repository), to_python_string(file.path), offset, size);
  if (part.is_none()) return std::nullopt;
  const auto bytes = nb::cast<nb::bytes>(part.attr("data"));
  return FilePart{{bytes.c_str(), bytes.size()}, nb::cast<int64_t>(part.attr("file_size"))};
}

std::vector<std::string> PythonSources::file_names(const FilePlace& folder) {
  return from_python_strings(
      sources_.attr("file_names")(to_python_string(folder.repository), to_python_string(folder.path)));
}

std::shared_ptr<const DataSurvey> PythonSources::survey(const DataQuestion& question) {
  return survey_through(sources_, question);
}

Flaws PythonSources::flaws() {
  Flaws result;
  const nb::object found = sources_.attr("flaws");
  const nb::object repairs = found.attr("repairs");
  for (const nb::handle repair : repairs) {
    result.repairs.push_back({.file = from_python_string(repair.attr("file")),
                              .changes = from_python_string(repair.attr("changes")),
                              .was_rendered = nb::cast<bool>(repair.attr("was_rendered"))});
  }
  const nb::object repeats = found.attr("repeats");
  for (const nb::handle repeat : repeats) {
    result.repeats.push_back({.file = from_python_string(repeat.attr("file")),
                              .key = from_python_string(repeat.attr("key")),
                              .first_line = nb::cast<int>(repeat.attr("first_line")),
                              .line = nb::cast<int>(repeat.attr("line")),
                              .is_same = nb::cast<bool>(repeat.attr("is_same"))});
  }
  return result;
}

std::vector<ProbedCard> PythonSources::cards() {
  std::vector<ProbedCard> result;
  const nb::object probed = sources_.attr("cards")();
  for (const nb::handle card : probed) {
    result.push_back({.name = from_python_string(card.attr("name")),
                      .capacity = nb::cast<int64_t>(card.attr("capacity")),
                      .in_use = nb::cast<int64_t>(card.attr("in_use")),
                      .compute_capability = nb::cast<int>(card.attr("compute_capability"))});
  }
  return result;
}

}  // namespace willfit
