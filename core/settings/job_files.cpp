#include "settings/job_files.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"

namespace willfit {
namespace {

// Text that a script makes cannot be edited in place.
void detach(Syntax& node, const Syntax* holder) {
  node.span = {};
  if (holder) {
    node.file = holder->file;
    node.line = holder->line;
  }
  for (Syntax& child : node.children) detach(child, holder);
}

}  // namespace

std::optional<Language> language_of(const std::string& path) {
  const size_t dot = path.rfind('.');
  const std::string suffix = dot == std::string::npos ? "" : lower(path.substr(dot));
  if (suffix == ".py") return Language::python;
  if (suffix == ".ipynb") return Language::notebook;
  if (has_word(".sh .bash .sbatch .slurm", suffix)) return Language::shell;
  return std::nullopt;
}

std::string folder_of(const std::string& path) {
  const size_t slash = path.find_last_of("/\\");
  return slash == std::string::npos ? "." : path.substr(0, std::max<size_t>(slash, 1));
}

std::string join_path(const std::string& folder, const std::string& path) {
  const bool is_absolute = path.starts_with('/') || path.find(':') == 1;
  const std::string whole = is_absolute ? path : folder + "/" + path;
  std::vector<std::string> parts;
  for (const std::string& part : split(whole, "/")) {
    if (part == ".." && !parts.empty() && parts.back() != "..") {
      parts.pop_back();
    } else if (part != ".") {
      parts.push_back(part);
    }
  }
  if (whole.starts_with('/')) return "/" + join(parts, "/");
  return parts.empty() ? "." : join(parts, "/");
}

void JobFiles::write(const std::string& path, const std::string& content, const Syntax& start, bool appends) {
  if (const Written* before = appends ? written(path) : nullptr) {
    written_[before - written_.data()].content += content;
    return;
  }
  const std::string padding(std::max(start.line - 1, 0), '\n');
  written_.push_back({join_path(".", path), padding + content, start.file ? *start.file : path});
}

std::vector<std::string> JobFiles::places_of(const std::string& path) const {
  std::vector<std::string> places{path};
  if (start_ != ".") places.insert(places.begin(), join_path(start_, path));
  for (const std::string& folder : folders_) places.push_back(join_path(folder, path));
  return places;
}

const JobFiles::Written* JobFiles::written(const std::string& path) const {
  for (const std::string& place : places_of(path)) {
    for (const Written& file : std::views::reverse(written_)) {
      if (file.path == join_path(".", place)) return &file;
    }
  }
  return nullptr;
}

std::optional<Document> JobFiles::document(const std::string& path) {
  if (const Written* file = written(path)) {
    return Document{file->name, sources_.parse_document(file->content, path, file->name)};
  }
  for (const std::string& place : places_of(path)) {
    if (auto found = sources_.document(place)) return found;
  }
  return std::nullopt;
}

const Syntax* JobFiles::script(const std::string& path, Language language) {
  if (const Written* file = written(path)) {
    trees_.push_back(sources_.parse_script(file->content, language, file->name));
    detach(trees_.back(), nullptr);
    return &trees_.back();
  }
  for (const std::string& place : places_of(path)) {
    if (const auto code = sources_.script_text(place)) {
      return &trees_.emplace_back(sources_.parse_script(*code, language, place));
    }
  }
  return nullptr;
}

const Syntax& JobFiles::snippet(const std::string& code, Language language, const Syntax& holder) {
  trees_.push_back(sources_.parse_script(code, language, holder.where()));
  detach(trees_.back(), &holder);
  return trees_.back();
}

}  // namespace willfit
