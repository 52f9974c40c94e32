#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "settings/flaws.h"

namespace willfit {

struct DataQuestion;
struct DataSurvey;
struct Syntax;
enum class Language : uint8_t { python, notebook, shell };

struct Document {
  std::string name;  // for messages: the path as the user would write it
  Value content;
};

// A card of this machine, as its driver reports it.
struct ProbedCard {
  std::string name;
  int64_t capacity = 0;  // what CUDA can use
  int64_t in_use = 0;
  int compute_capability = 0;
};

// A file in a repository of the hub, or on this machine where `repository` is empty.
struct FilePlace {
  std::string repository;
  std::string path;
};

struct FilePart {
  std::string bytes;  // fewer than were asked for only at the file's end
  int64_t file_size = 0;
};

// The core's only window on the world. Python implements it, and tests use one in memory.
// What is absent is nothing. What exists and cannot be read throws BadInput.
class Sources {
 public:
  virtual ~Sources() = default;

  // A YAML, JSON or TOML file.
  virtual std::optional<Document> document(const std::string& path) = 0;
  virtual Value parse_json(const std::string& written, const std::string& where) = 0;
  // Text that a script would write to `path`, whose suffix gives the format. Messages call it `name`.
  virtual Value parse_document(const std::string& written, const std::string& path, const std::string& name) = 0;
  virtual std::optional<std::string> script_text(const std::string& path) = 0;
  virtual Syntax parse_script(const std::string& written, Language language, const std::string& name) = 0;
  // A requirements or lock file, as one requirement a line.
  virtual std::optional<std::vector<std::string>> requirements(const std::string& path) = 0;
  virtual Flaws flaws() { return {}; }

  // The config.json of a model: on this machine, among those that ship with willfit, and on the hub.
  virtual std::optional<Document> local_model(const std::string& name) = 0;
  virtual std::vector<std::string> known_models() = 0;
  virtual std::optional<Document> known_model(const std::string& name) = 0;
  // On failure, a document whose content is a sentence that says why.
  virtual Document hub_model(const std::string& name) = 0;
  // Another JSON file of a model: from this machine, or from the hub.
  virtual std::optional<Document> model_file(const std::string& name, const std::string& file, bool on_hub) = 0;

  // Some bytes of a file that may be too large to read whole. A hub that cannot be asked has no files.
  virtual std::optional<FilePart> file_part(const FilePlace& file, int64_t offset, int64_t size) = 0;
  // The paths of all files below a folder, from that folder. An empty path is the repository's root.
  virtual std::vector<std::string> file_names(const FilePlace& folder) = 0;
  // What `survey_rows` makes of a data file. It is read once for each question.
  virtual std::shared_ptr<const DataSurvey> survey(const DataQuestion& question) = 0;

  virtual std::optional<std::string> installed_version(const std::string& package) = 0;
  virtual std::optional<std::string> variable(const std::string& name) = 0;
  virtual std::vector<ProbedCard> cards() = 0;
  // This machine's RAM, or 0.
  virtual int64_t host_ram() = 0;
  // The size of its /dev/shm, or 0.
  virtual int64_t shm() = 0;
  // "linux", "windows" or "wsl".
  virtual std::string system() = 0;
};

}  // namespace willfit
