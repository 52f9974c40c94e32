#include "base/pattern.h"

#include <regex>

#include "base/error.h"
#include "base/text.h"

namespace willfit {

struct Pattern::Compiled {
  std::regex expression;
};

Pattern::Pattern(const std::string& written) {
  constexpr size_t longest = 2000;  // std::regex recurses over its pattern
  if (written.size() > longest) throw BadInput(text("a regular expression may have {} characters at most", longest));
  if (written.find("(?<") != std::string::npos || written.find("(?P") != std::string::npos) {
    throw NotModelled(
        text("look-behinds and named groups, as in '{}', are not read. List the modules' names", written));
  }
  try {
    compiled_ = std::make_shared<const Compiled>(Compiled{std::regex(written)});
  } catch (const std::regex_error&) {
    throw BadInput(text("'{}' is not a regular expression", written));
  }
}

bool Pattern::matches(const std::string& name) const { return std::regex_match(name, compiled_->expression); }

bool Pattern::matches_start(const std::string& name) const {
  return std::regex_search(name, compiled_->expression, std::regex_constants::match_continuous);
}

}  // namespace willfit
