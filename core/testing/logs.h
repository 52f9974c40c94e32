// Logs for tests of `why`.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "diagnose/sieve.h"
#include "diagnose/why.h"

namespace willfit {

inline Log log_of(std::string_view written) {
  Sieve sieve;
  sieve.feed(written);
  Log log;
  log.add("run.log", sieve.finish());
  return log;
}

inline Diagnosis diagnose_text(std::string_view written) { return diagnose(log_of(written)); }

// PyTorch's message for a card of 24 GiB that no other process uses. Sizes are in GiB.
inline std::string refusal(double request = 1, double allocated = 22.8, double unused = 0.2) {
  return text(
      "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {:.2f} GiB. GPU 0 has a total capacity of 24.00 "
      "GiB "
      "of which {:.2f} GiB is free. Including non-PyTorch memory, this process has {:.2f} GiB memory in use. Of the "
      "allocated memory {:.2f} GiB is allocated by PyTorch, and {:.2f} GiB is reserved by PyTorch but unallocated.\n",
      request, 23.5 - allocated - unused, allocated + unused + 0.5, allocated, unused);
}

inline std::string frame(std::string_view file, std::string_view function, std::string_view source) {
  return text("  File \"/env/site-packages/{}\", line 7, in {}\n    {}\n", file, function, source);
}

}  // namespace willfit
