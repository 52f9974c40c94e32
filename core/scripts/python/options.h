#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scripts/python/heap.h"
#include "settings/command.h"

namespace willfit::python {

// The command's flags, as a script's parsers hand them to it.
class Options {
 public:
  Options(Heap& heap, const Settings& settings, const std::vector<Word>& arguments)
      : heap_(heap), settings_(settings), arguments_(arguments) {}

  Datum argv();
  // argparse's namespace, from the calls of `add_argument` and `set_defaults`.
  Datum parse(const std::vector<const Object*>& declarations);
  // For a dataclass's field of this type. `is_own` says that no library reads the flag too.
  std::optional<Datum> given(const std::string& name, const Syntax& annotation, bool is_own);
  // Every flag, as keywords.
  Contents all_given();
  void note(const std::string& name, const Datum& value, const Syntax& declaration);

  // The settings that only the script's own code reads.
  std::vector<std::string> taken;
  // The config files that it loads itself.
  std::vector<std::string> loaded;
  // The script's own options, with their values.
  Contents declared;

 private:
  Datum from_setting(const Settings::Setting& setting, bool is_text);
  std::optional<Datum> from_flags(const Object& declaration, const std::vector<std::string>& spellings);
  std::optional<Datum> from_position(const Object& declaration, size_t position);
  Datum convert(const Object& declaration, const Word& word);
  void take(const std::string& name);

  Heap& heap_;
  const Settings& settings_;
  const std::vector<Word>& arguments_;
};

}  // namespace willfit::python
