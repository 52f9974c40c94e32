#include "clusters/options.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/text.h"

namespace willfit {

ToolOptions::ToolOptions(std::span<const Word> words, bool (*takes_value)(std::string_view name)) {
  while (length < words.size() && words[length].text.starts_with('-')) {
    const Word& word = words[length++];
    if (word.text == "--") break;
    std::string flag = word.text;
    const auto goes_on = [&] {
      return flag.size() > 2 && flag[1] != '-' && std::isalpha(static_cast<unsigned char>(flag[2]));
    };
    while (goes_on() && !takes_value(flag.substr(0, 2))) flag.erase(1, 1);  // switches in a row, as in -dp 80:80
    const size_t end = std::min(flag.starts_with("--") ? flag.find('=') : 2, flag.size());
    Option option{flag.substr(0, end), {flag.substr(end), word.provenance}};
    if (option.value.text.starts_with('=')) {
      option.value.text.erase(0, 1);
    } else if (option.value.text.empty() && takes_value(option.name) && length < words.size()) {
      option.value = words[length++];
    }
    all.push_back(option);
  }
}

const Word* ToolOptions::last(std::string_view names) const {
  for (const Option& option : std::views::reverse(all)) {
    if (has_word(names, option.name)) return option.value.provenance.known ? &option.value : nullptr;
  }
  return nullptr;
}

}  // namespace willfit
