#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "settings/sources.h"
#include "settings/syntax.h"

namespace willfit {

// The files that a job would find when it starts: those that its scripts write first, and those on disk.
class JobFiles {
 public:
  explicit JobFiles(Sources& sources) : sources_(sources) {}

  // `start` is the node that holds the text, so that its lines are named as those of the script.
  void write(const std::string& path, const std::string& content, const Syntax& start, bool appends = false);
  // Where the job starts. It is looked in first.
  void enter(const std::string& folder) { start_ = folder; }
  // A folder to look in after the working folder. The newest comes first.
  void look_in(const std::string& folder) { folders_.insert(folders_.begin(), folder); }

  // Where to look for it, in order.
  std::vector<std::string> places_of(const std::string& path) const;
  std::optional<Document> document(const std::string& path);
  // Null if it is absent. Trees live as long as this object.
  const Syntax* script(const std::string& path, Language language);
  // Code that a script holds as a string. All of it has the place of `holder`.
  const Syntax& snippet(const std::string& code, Language language, const Syntax& holder);

 private:
  struct Written {
    std::string path;
    std::string content;  // after as many empty lines as stand before it
    std::string name;
  };

  const Written* written(const std::string& path) const;

  Sources& sources_;
  std::vector<Written> written_;
  std::string start_ = ".";
  std::vector<std::string> folders_;
  std::deque<Syntax> trees_;
};

// By the end of its name.
std::optional<Language> language_of(const std::string& path);

// "a/b" for "a/b/c", and "." for "c".
std::string folder_of(const std::string& path);
// Without "." and with ".." resolved. An absolute `path` stays as it is.
std::string join_path(const std::string& folder, const std::string& path);

}  // namespace willfit
