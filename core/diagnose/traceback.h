#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/log.h"

namespace willfit {

struct Frame {
  std::string file;  // with forward slashes
  int64_t line = 0;
  std::string function;
  std::string source;  // the line itself, where it is shown

  // "trainer.py:12 in train".
  std::string place() const;
};

// The outermost frame first.
using Traceback = std::vector<Frame>;

// The frames that lead to a line, as CPython, IPython or rich prints them. Other ranks' lines are passed over.
Traceback traceback_before(const Log& log, size_t line);

// What is left of a traceback that was cut or reordered: code and names of functions before a line, or frames after it.
Traceback traces_near(const Log& log, size_t line);

// Whether a line is source that a traceback quotes, and so is not something that the program said.
bool is_quoted_source(const Log& log, size_t line);

// The class of the exception that a line reports, as in `ValueError: ...`. Empty if it reports none.
std::string_view exception_in(std::string_view body);

}  // namespace willfit
