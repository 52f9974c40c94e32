#include "clusters/options.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"

namespace willfit {

ToolOptions::ToolOptions(std::span<const Word> words, bool (*takes_value)(std::string_view name)) {
  while (length < words.size() && words[length].text.starts_with('-')) {
    const Word& word = words[length++];
    if (word.text == "--") break;
    const size_t end = std::min(word.text.starts_with("--") ? word.text.find('=') : 2, word.text.size());
    Option option{word.text.substr(0, end), {word.text.substr(end), word.provenance}};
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
