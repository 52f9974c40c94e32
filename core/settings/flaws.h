#pragma once

#include <string>
#include <vector>

namespace willfit {

// What the parsers forgave in the files that were read so far.
struct Flaws {
  struct Repair {
    std::string file;
    std::string changes;        // such as "dashes for bullets (line 12)"
    bool was_rendered = false;  // as Markdown, which also drops indentation
  };
  struct Repeat {
    std::string file;
    std::string key;
    int first_line = 0;
    int line = 0;  // the one that counts
    bool is_same = false;
  };

  std::vector<Repair> repairs;
  std::vector<Repeat> repeats;
};

}  // namespace willfit
