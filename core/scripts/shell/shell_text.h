// A shell's values are text. Parts of one may be unknown, or may come from a variable that is not set, and those are
// marked within the text, so that they survive joining and splitting.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "settings/command.h"

namespace willfit {

std::string unknown_text(std::string_view name);
std::string unset_text(std::string_view name);

// As the shell would hold it, with nothing for what is not set. Nothing if a part is unknown.
std::optional<std::string> as_in_shell(std::string_view marked);
// For a launch line, where a variable that is not set is one that the user has yet to give.
Word without_marks(Word word);
std::vector<Word> unmarked(std::vector<Word> words);

// In quotes, where the shell would need them.
std::string shell_word(const std::string& word);

// Of a pattern with * and ?.
bool matches_glob(std::string_view pattern, std::string_view subject);
// ${value#pattern}, and the same with ##, % or %%.
std::string without_affix(const std::string& value, std::string_view operation, std::string_view pattern);
std::string unescape(std::string_view written, std::string_view escapable);

}  // namespace willfit
