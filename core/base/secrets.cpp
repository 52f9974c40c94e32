#include "base/secrets.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace willfit {
namespace {

constexpr std::string_view hidden = "***";
constexpr size_t shortest_learnt = 6;  // hiding "1" or "true" everywhere would ruin the text
constexpr size_t nowhere = std::string_view::npos;

struct Stretch {
  size_t begin = 0;
  size_t end = 0;
};

bool is_name_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) || letter == '_' || letter == '-' || letter == '.';
}

bool is_secret_flag(std::string_view word) {
  return word.starts_with('-') && std::ranges::all_of(word, is_name_letter) && names_a_secret(word);
}

// An issuer's prefix, or a long run of letters and digits such as Weights & Biases' keys.
bool looks_like_key(std::string_view word) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  if (word.size() < 20) return false;
  const bool is_mixed = std::ranges::any_of(word, is_digit) || std::ranges::any_of(word, is_capital);
  for (const char* prefix : {"hf_", "sk-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "nvapi-",
                             "wandb_v1_", "AKIA", "ASIA", "AIza", "ya29.", "eyJ"}) {
    if (word.starts_with(prefix) && (is_mixed || word.find('_', 4) == nowhere)) return true;
  }
  return std::ranges::any_of(split(word, "_-."), [&](const std::string& run) {
    return run.size() >= 32 && std::ranges::any_of(run, is_digit) && !std::ranges::all_of(run, is_digit);
  });
}

// The value after a name that ends at `at`: `=v`, `": "v"`, or with `after_space` also ` v`.
Stretch value_after(std::string_view written, size_t at, bool after_space) {
  const auto skip = [&](std::string_view letters) {
    const size_t from = at;
    at = std::min(written.find_first_not_of(letters, at), written.size());
    return at > from;
  };
  const size_t name_end = at;
  skip("\\\"']");
  skip(" \t");
  if (!skip("=:")) {
    at = name_end;
    if (!after_space || !skip(" \t,\"'") || written.substr(at).starts_with("--")) return {};
    if (written[at - 1] == '"' || written[at - 1] == '\'') --at;
  }
  skip(" \t\\");
  const bool is_quoted = at < written.size() && (written[at] == '"' || written[at] == '\'');
  if (is_quoted) return {at + 1, std::min(written.find(written[at], at + 1), written.size())};
  for (const std::string_view scheme : {"Bearer ", "Basic ", "token "}) {
    if (written.substr(at).starts_with(scheme)) at += scheme.size();
  }
  return {at, std::min(written.find_first_of(" \t\n\"'", at), written.size())};
}

// The `user:password` of a URL whose scheme ends at `at`.
Stretch login_after(std::string_view written, size_t at) {
  if (!written.substr(at).starts_with("://")) return {};
  const std::string_view rest = written.substr(at + 3);
  const size_t sign = rest.substr(0, rest.find_first_of("/ \n")).rfind('@');
  return sign == nowhere ? Stretch{} : Stretch{at + 3, at + 3 + sign};
}

// In order, and apart.
std::vector<Stretch> secrets_in(std::string_view written) {
  std::vector<Stretch> found;
  for (size_t at = 0; at < written.size();) {
    size_t end = at;
    while (end < written.size() && is_name_letter(written[end])) ++end;
    const std::string_view word = written.substr(at, end - at);
    Stretch secret = login_after(written, end);
    if (looks_like_key(word)) {
      secret = {at, end};
    } else if (word == "Bearer" || names_a_secret(word)) {
      secret = value_after(written, end, word == "Bearer" || word.starts_with('-'));
    }
    if (secret.end > secret.begin) found.push_back(secret);
    at = std::max({at + 1, end, secret.end});
  }
  return found;
}

}  // namespace

bool names_a_secret(std::string_view name) {
  std::vector<std::string> words = split(lower(name), "_-.");
  if (words.size() > 1 && words.back() == "id") words.pop_back();
  if (words.empty()) return false;
  const std::string& last = words.back();
  // A tokenizer's tokens and a data set's columns.
  constexpr std::string_view harmless =
      "pad eos bos unk sep cls mask eod eot stop start end image video special per max new next first "
      "input output label prompt text json metric sort";
  if (words.size() > 1 && has_word(harmless, words[words.size() - 2]) && has_word("token key", last)) return false;
  for (const char* ending : {"token", "apikey", "accesskey", "secretkey", "accountkey", "privatekey", "secret",
                             "password", "passwd", "passphrase", "credential", "credentials", "authorization"}) {
    if (last.ends_with(ending)) return true;
  }
  return has_word("key auth pass pat sig signature cookie dsn webhook", last) ||
         (words.size() > 1 && (last == "pwd" || (last == "keys" && words[words.size() - 2] == "api")));
}

void Secrets::learn(const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const size_t equals = word.find('=');
    if (i > 0 && is_secret_flag(words[i - 1]) && !word.starts_with("--")) known_.push_back(word);
    if (equals != nowhere && names_a_secret(word.substr(0, equals))) known_.push_back(word.substr(equals + 1));
    for (const Stretch secret : secrets_in(word))
      known_.push_back(word.substr(secret.begin, secret.end - secret.begin));
  }
  std::erase_if(known_, [](const std::string& secret) { return secret.size() < shortest_learnt; });
  std::ranges::sort(known_, [](const std::string& a, const std::string& b) { return a.size() > b.size(); });
}

std::string Secrets::hide(std::string_view written) const {
  std::string result(written);
  for (const std::string& secret : known_) {
    for (size_t at = result.find(secret); at != nowhere; at = result.find(secret, at + hidden.size())) {
      result.replace(at, secret.size(), hidden);
    }
  }
  const std::vector<Stretch> found = secrets_in(result);
  for (size_t i = found.size(); i-- > 0;) result.replace(found[i].begin, found[i].end - found[i].begin, hidden);
  return result;
}

Value Secrets::hide_in(const Value& value) const {
  if (const auto* string = value.get<std::string>()) return hide(*string);
  if (const auto* items = value.get<Value::List>()) {
    Value::List list;
    bool follows_flag = false;
    for (const Value& item : *items) {
      const auto* word = item.get<std::string>();
      const bool is_flag = word && word->starts_with("--");
      list.push_back(follows_flag && !is_flag ? Value(hidden) : hide_in(item));
      follows_flag = (word && is_secret_flag(*word)) || (follows_flag && !is_flag);
    }
    return list;
  }
  if (const auto* entries = value.get<Value::Map>()) {
    Value::Map map;
    for (const Value::Entry& entry : *entries) {
      const bool is_secret = names_a_secret(entry.key) && !entry.value.get<bool>() && !entry.value.is_null();
      map.push_back({hide(entry.key), is_secret ? Value(hidden) : hide_in(entry.value)});
    }
    return map;
  }
  return value;
}

}  // namespace willfit
