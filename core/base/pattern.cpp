#include "base/pattern.h"

#include <algorithm>
#include <iterator>
#include <regex>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// std::regex backtracks without limit, so it reads a name through this, which counts its looks at the end.
class CountingCursor {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the standard's names
  using iterator_category = std::bidirectional_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  // NOLINTEND(readability-identifier-naming)

  CountingCursor() = default;
  CountingCursor(const char* at, int64_t* steps_left) : at_(at), steps_left_(steps_left) {}

  reference operator*() const { return *at_; }
  CountingCursor& operator++() { return ++at_, *this; }
  CountingCursor& operator--() { return --at_, *this; }
  CountingCursor operator++(int) { return {at_++, steps_left_}; }
  CountingCursor operator--(int) { return {at_--, steps_left_}; }
  bool operator==(const CountingCursor& other) const {
    if (steps_left_ && --*steps_left_ < 0) throw std::regex_error(std::regex_constants::error_complexity);
    return at_ == other.at_;
  }

 private:
  const char* at_ = nullptr;
  int64_t* steps_left_ = nullptr;
};

// std::regex writes out each {n}, and recurses over the result.
double written_out_size(std::string_view written) {
  auto size = static_cast<double>(written.size());
  for (size_t brace = written.find('{'); brace != std::string_view::npos; brace = written.find('{', brace + 1)) {
    double most = 1;
    for (const std::string& count : split(written.substr(brace + 1, written.find('}', brace) - brace - 1), ",")) {
      most = std::max(most, parse_number(count).value_or(1));
    }
    size = brace > 0 && written[brace - 1] == ')' ? size * most : size + most - 1;
  }
  return size;
}

bool has_python_extension(std::string_view written) {
  for (size_t at = written.find("(?"); at != std::string_view::npos; at = written.find("(?", at + 1)) {
    if (written.substr(at + 2).find_first_of("<Paimsux#") == 0) return true;
  }
  return false;
}

// std::regex overflows on the number of such a back-reference.
bool has_huge_reference(std::string_view written) {
  for (size_t at = written.find('\\'); at != std::string_view::npos; at = written.find('\\', at + 1)) {
    if (std::min(written.find_first_not_of("0123456789", at + 1), written.size()) - at > 9) return true;
  }
  return false;
}

}  // namespace

struct Pattern::Compiled {
  std::string written;
  std::regex expression;

  bool matches(const std::string& name, bool whole) const {
    int64_t steps_left = 200'000;  // enough for three open repeats in a row
    const CountingCursor first(name.data(), &steps_left);
    const CountingCursor last(name.data() + name.size(), &steps_left);
    try {
      return whole ? std::regex_match(first, last, expression)
                   : std::regex_search(first, last, expression, std::regex_constants::match_continuous);
    } catch (const std::regex_error&) {
      throw BadInput(text("'{}' takes too long to match. Write it without nested repeats, or list the names", written));
    }
  }
};

Pattern::Pattern(const std::string& written) {
  constexpr int longest = 2000;
  if (written_out_size(written) > longest) {
    throw BadInput(text("a regular expression may have {} characters at most, with its repeats written out", longest));
  }
  if (has_python_extension(written)) {
    throw NotModelled(
        text("look-behinds, named groups and flags, as in '{}', are not read. List the modules' names", written));
  }
  if (has_huge_reference(written)) throw BadInput(text("'{}' refers to a group that it does not have", written));
  try {
    compiled_ = std::make_shared<const Compiled>(Compiled{written, std::regex(written)});
  } catch (const std::regex_error&) {
    throw BadInput(text("'{}' is not a regular expression", written));
  }
}

bool Pattern::matches(const std::string& name) const { return compiled_->matches(name, true); }

bool Pattern::matches_start(const std::string& name) const { return compiled_->matches(name, false); }

}  // namespace willfit
