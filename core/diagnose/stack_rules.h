#pragma once

#include <optional>
#include <string>

#include "diagnose/diagnosis.h"
#include "diagnose/traceback.h"

namespace willfit {

// What a traceback says of the work that was under way.
struct StackReading {
  std::optional<Phase> phase;
  Cause cause = Cause::unknown;
  bool by_task = false;  // the whole task, such as loading, has this cause, whichever op failed
  bool by_op = false;    // the failing op makes this kind of tensor. With neither, the cause is only the usual one
  bool generates = false;
  std::string evidence;
};

StackReading read_stack(const Traceback& frames);

// Whether a frame's file, function or source holds one of the words, in lower case and with `|` between them.
bool mentions(const Traceback& frames, std::string_view words, size_t innermost = SIZE_MAX);

}  // namespace willfit
