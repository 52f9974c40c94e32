// Servers as Compose and systemd start them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "clusters/workload.h"

namespace willfit {

// What such a file may refer to. Each gives nothing for what is absent.
struct ServiceHost {
  using Lookup = std::function<std::optional<std::string>(const std::string&)>;
  Lookup variable;
  Lookup file_text;
  std::string folder;  // of the file itself
};

// `service` is empty for the first that runs a model.
Workload read_compose(const Located& root, const std::string& service, const ServiceHost& host);
// A unit and its overrides, in order.
Workload read_units(const std::vector<Located>& roots, const ServiceHost& host);

// The NAME=value lines of an environment file.
std::vector<Word> read_variable_file(const std::string& content, const std::string& name);
// The last one's value.
std::optional<std::string> variable_among(const std::vector<Word>& variables, const std::string& name);
// Replaces $NAME, ${NAME}, ${NAME:-default} and the like. Those that are not set are empty, and go to `unset`.
std::string interpolate_variables(std::string_view written, const ServiceHost::Lookup& variable,
                                  const std::string& where, std::vector<std::string>& unset);
// At spaces, but for those in quotes. No shell runs such a line.
std::vector<std::string> split_quoted(std::string_view line, const std::string& where);

}  // namespace willfit
