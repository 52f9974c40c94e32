#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "settings/provenance.h"
#include "settings/sources.h"

namespace willfit {

// A setting by the user's own name for it, and its place. The place is empty where a default is in force.
struct Named {
  std::string name;
  std::string where;
};

// A job's settings from all its documents, under dotted keys. A later one replaces an earlier one.
// Reading a key marks it as used, so that what a reader leaves over can be reported.
// A setting whose value cannot be known reads as absent, and asking for it is noted: see `wanted`.
class Settings {
 public:
  struct Setting : Named {
    Value value;
    std::string block_where;  // of the key that it lies under, if that has a line
    bool used = false;
    Span span;
    Provenance::Origin origin = Provenance::Origin::literal;
    bool known = true;
    mutable bool asked = false;
  };

  void add(const std::string& key, const Value& value, const std::string& where);
  void add(const Document& document);
  void add_written(const std::string& key, const Value& value, const Provenance& provenance);
  // Adds the settings of a file that a job refers to, under a prefix. Those that are set or removed already stay so.
  void add_beneath(const std::string& prefix, const Document& document);
  // A wrapper's own name for a setting of the framework that it wraps. Reading `inner` then reads `own`.
  void translate(std::string_view inner, std::string_view own);
  // Gives a setting the value that its framework turns it into. It keeps its place.
  void rewrite(std::string_view key, const Value& value);
  // A framework's own default, where the reader of the one that it wraps has another.
  void set_default(std::string_view key, const Value& value);
  // The key alone, and not those below it.
  void drop_value(std::string_view key);
  // The key and all below it.
  void remove(std::string_view key);
  // The same, for good: `add_beneath` does not bring them back.
  void forbid(const std::string& key);

  // Set, and not null.
  bool has(std::string_view key) const;
  bool is_null(std::string_view key) const;
  // Set to something other than false, zero, "no" or nothing.
  bool is_on(std::string_view key) const;
  // The first of these keys that is set, or else the first of them. Spaces separate the keys.
  Named named(std::string_view keys) const;

  // A value on a command line is text, so each of these also reads its type from a string.
  std::optional<bool> flag(std::string_view key);
  std::optional<int64_t> count(std::string_view key, int64_t least, int64_t most);
  std::optional<double> number(std::string_view key);
  std::optional<std::string> word(std::string_view key);
  // One of the words in `allowed`.
  std::optional<std::string> choice(std::string_view key, std::string_view allowed);
  // The same in any case, given back in lower case, and empty if it is not set. YAML reads a bare "no" as false.
  std::string loose_choice(std::string_view key, std::string_view allowed);
  std::vector<std::string> words(std::string_view key);
  // Any value as text, as an environment variable holds it.
  std::string spelling(std::string_view key);
  // Marks it as used, without needing its value.
  void skip(std::string_view key);

  const std::vector<Setting>& all() const { return settings_; }
  std::vector<Setting> below(std::string_view key) const;
  std::vector<Setting> unused() const;
  // Those that were asked for and cannot be known.
  std::vector<Setting> wanted() const;
  // The setting itself, without using it or asking for it. Null if there is none.
  const Setting* peek(std::string_view key) const;

 private:
  std::string_view own_name(std::string_view key) const;
  const Setting* find(std::string_view key) const;
  const Setting* use(std::string_view key);
  void add(const std::string& key, const Value& value, const std::string& file, int line);

  std::vector<Setting> settings_;
  std::vector<std::pair<std::string, std::string>> translations_;
  std::vector<std::string> forbidden_;
};

}  // namespace willfit
