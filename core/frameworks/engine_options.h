#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "frameworks/reader.h"

namespace willfit {

// A setting of a program that has several names for it: a short flag, a long one, a keyword, a variable.
struct EngineOption {
  std::string_view names;  // with spaces between them. The first is used where none is set
  std::string_view variable = {};
};

// The name that counts: --set's, else the job's, else the variable. All of them are marked as used.
Named find_option(Reader& reader, const EngineOption& option);

// The version that --with names for a program, else the installed one's where it is a Python package, else `newest`.
// It joins the job's stack.
Version settle_version(Reader& reader, std::string_view program, Version oldest, Version newest);

// These programs are one process, however many cards they use.
void run_as_one_process(Reading& reading);

}  // namespace willfit
