#include "frameworks/engine_options.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

std::string letters_of(std::string_view name) {
  std::string letters(name);
  std::erase_if(letters, [](char letter) { return letter == '.' || letter == '-' || letter == '_'; });
  return letters;
}

// A range counts as the newest that it allows, or its bound.
std::optional<Version> named_version(const Stack& stack, std::string_view program) {
  std::optional<Version> named;
  for (const auto& [name, specifier] : stack.programs) {
    if (letters_of(name) != letters_of(program) || specifier.empty() || specifier.find_first_of(">!@") == 0) continue;
    const std::string written = specifier.substr(std::min(specifier.find_first_not_of("=<~ "), specifier.size()));
    named = parse_version(written.starts_with('b') ? written.substr(1) : written);
    if (!named) throw BadInput(text("'{}' is not a version of {}", written, program), "--with");
  }
  return named;
}

}  // namespace

Named find_option(Reader& reader, const EngineOption& option) {
  Settings& settings = reader.settings;
  const auto names = split(option.names, " ");
  for (const std::string& name : names) settings.skip(name);
  for (const Value::Entry& change : reader.request.set) {
    if (!has_word(option.names, change.key)) continue;
    for (const std::string& name : names) {
      if (name != change.key) settings.remove(name);
    }
  }
  Named setting = settings.named(option.names);
  if (settings.has(setting.name) || option.variable.empty()) return setting;
  const std::string key = text("env.{}", option.variable);
  const auto value = reader.variable(std::string(option.variable));
  if (!value || value->empty()) return setting;
  if (!settings.has(key)) {
    settings.add(key, *value, "this shell");
    reader.assume(text("{} is {}, as in this shell.", option.variable, *value));
  }
  return settings.named(key);
}

Version settle_version(Reader& reader, std::string_view program, Version oldest, Version newest) {
  Stack& stack = reader.out.stack;
  Stack::Package package{.name = program, .version = newest};
  if (const auto named = named_version(stack, program)) {
    package = {program, *named, Stack::From::option};
  } else if (reader.request.use_environment && has_word("llama-cpp-python exllamav2", program)) {
    const auto installed = parse_version(reader.sources.installed_version(std::string(program)).value_or(""));
    if (installed) package = {program, *installed, Stack::From::environment};
  }
  stack.packages.push_back(package);
  // llama.cpp's releases with dots in their names came after its numbered builds.
  const bool is_dotted = oldest.major >= 1000 && package.version.str().find('.') != std::string::npos;
  const Version version = is_dotted ? newest : std::clamp(package.version, oldest, newest);
  if (version != package.version) {
    stack.notes.push_back(text("{} {} is {} than any known here, and gets the rules of {}.", program,
                               package.version.str(), version == oldest ? "older" : "newer", version.str()));
  }
  return version;
}

void run_as_one_process(Reading& reading) {
  reading.job.parallelism = {};
  reading.nccl_bytes = 0;
  reading.gpu = reading.cards.front();
}

}  // namespace willfit
