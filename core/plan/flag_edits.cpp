// Changes to the words of a launch line.
#include <algorithm>

#include "base/text.h"
#include "plan/edits.h"
#include "plan/trials.h"

namespace willfit {
namespace {

std::string with(std::string name, char from, char to) {
  std::ranges::replace(name, from, to);
  return name;
}

bool is_flag(const Word& word) { return word.text.starts_with('-') && !parse_number(word.text); }
bool is_written(const Word& word) { return word.provenance.span.end > word.provenance.span.begin; }

Value::List words_of(const Value& value) {
  Value::List words;
  const auto* items = value.get<Value::List>();
  for (const Value& item : items ? *items : Value::List{value}) {
    words.emplace_back(item.get<std::string>() ? item : Value(spell(item)));
  }
  return words;
}

Value::Map with_words(const Value::Map& edit, const std::string& lead, const Value::List& words) {
  return joined(edit, {{"lead", lead}, {"words", words}});
}

Value::Map whole_flag(const Value::Map& edit, const std::string& flag, const Value& value, FlagStyle style) {
  const bool* on = value.get<bool>();
  if (value.is_null() || (on && !*on && style.has_switches)) return with_words(edit, "", {});
  return on && style.has_switches ? with_words(edit, flag, {}) : with_words(edit, flag + " ", words_of(value));
}

// A flag has no span in a variable that holds several words, in a manifest, or in a notebook's `!` line. Python changes
// it where the text shows it just once, and else adds it at the end, which overrides it.
Value::Map overriding(const std::vector<Word>& words, const std::string& flag, const std::string& name,
                      const Value& whole, FlagStyle style) {
  if (whole.is_null() || (style.has_switches && whole.get<bool>())) return edit_at("manual", "");
  const Value::Map in_place = with_words(edit_at("flag", words.back().provenance.where), "", words_of(whole));
  return joined(add_flag(words, name, whole, style).value_or(in_place), {{"overrides", flag}});
}

}  // namespace

std::optional<Value::Map> edit_flag(const std::vector<Word>& words, const std::string& name, const Value& whole,
                                    FlagStyle style) {
  const std::string wanted = with(name, '-', '_');
  for (size_t i = words.size(); i-- > 0;) {
    const Word& word = words[i];
    const size_t equals = word.text.find('=');
    const std::string flag = word.text.substr(0, equals);
    const size_t letters = std::min(flag.find_first_not_of("-+"), flag.size());
    const std::string spelt = with(flag.substr(letters), '-', '_');
    const bool is_negated = spelt == "no_" + wanted;
    if ((spelt != wanted && !is_negated) || (!is_flag(word) && equals == std::string::npos)) continue;

    size_t last = i;
    while (equals == std::string::npos && last + 1 < words.size() && !is_flag(words[last + 1])) ++last;
    if (!style.takes_lists) last = std::min(last, i + 1);
    const bool is_switch = whole.get<bool>() && style.has_switches;
    if (!is_written(word) || !is_written(words[last])) return overriding(words, flag, name, whole, style);
    const Span span{word.provenance.span.begin, words[last].provenance.span.end};
    if (equals != std::string::npos && !whole.is_null() && !is_switch) {
      return with_words(edit_at("words", word.provenance.where, span), flag + "=", words_of(whole));
    }
    if (last > i && !whole.is_null() && !is_switch) {
      const Provenance& value = words[i + 1].provenance;
      return with_words(edit_at("words", value.where, {value.span.begin, span.end}), "", words_of(whole));
    }
    return whole_flag(edit_at("words", word.provenance.where, span),
                      is_negated ? flag.substr(0, letters) + flag.substr(letters + 3) : flag, whole, style);
  }
  return std::nullopt;
}

std::optional<Value::Map> add_flag(const std::vector<Word>& words, const std::string& name, const Value& whole,
                                   FlagStyle style) {
  const int64_t end = words.empty() ? 0 : words.back().provenance.span.end;
  if (end == 0 || !style.takes_flags || (whole.is_null() && style.removing_mark.empty())) return std::nullopt;
  const Value::Map edit = edit_at("flag", words.back().provenance.where, {end, end});
  if (whole.is_null()) return with_words(edit, text("{}{}", style.removing_mark, name), {});
  if (style.has_dotted_overrides) return with_words(edit, text("{}{}=", style.adding_mark, name), words_of(whole));
  const bool negates = style.has_switches && whole.get<bool>() && !*whole.get<bool>();
  const std::string flag = (negates ? "no_" : "") + name;
  return whole_flag(edit, "--" + (style.has_dashes ? with(flag, '_', '-') : flag), negates ? Value(true) : whole,
                    style);
}

std::optional<Word> take_subcommand(std::vector<Word>& words, std::string_view name) {
  const auto is_it = [&](const Word& word) { return with(word.text, '-', '_').starts_with(text("{}:", name)); };
  const auto found = std::ranges::find_if(words, is_it);
  if (found == words.end()) return std::nullopt;
  Word word = std::move(*found);
  words.erase(found, words.end());  // the flags after it are its own
  return word;
}

Value::Map edit_subcommand(const std::vector<Word>& words, const std::optional<Word>& written,
                           const Value::Entry& change) {
  if (written ? !is_written(*written) : words.empty() || !is_written(words.back())) return edit_at("manual", "");
  const Provenance& place = written ? written->provenance : words.back().provenance;
  const Span span{written ? place.span.begin : place.span.end, place.span.end};
  return with_words(edit_at(written ? "words" : "flag", place.where, span), with(change.key, '_', '-') + ":",
                    words_of(change.value));
}

std::optional<Value::Map> add_launcher_flag(const std::vector<Word>& words, const std::string& name,
                                            const Value& value) {
  const auto launch = std::ranges::find_if(words, [](const Word& word) { return word.text.ends_with("launch"); });
  if (launch == words.end()) return std::nullopt;
  return add_flag({*launch}, name, value, {});
}

}  // namespace willfit
