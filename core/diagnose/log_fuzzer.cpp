// The target of scripts/fuzz.
#include <algorithm>
#include <cstdlib>

#include "diagnose/sieve.h"
#include "diagnose/why.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  willfit::Sieve sieve;
  sieve.feed({reinterpret_cast<const char*>(data), size});
  willfit::Log log;
  log.add("fuzz.log", sieve.finish());
  const willfit::Diagnosis diagnosis = willfit::diagnose(log);

  const auto is_plain = [](const std::string& words) {
    return std::ranges::all_of(words, [](char letter) { return letter >= ' ' && letter <= '~'; });
  };
  if (!is_plain(diagnosis.message) || !std::ranges::all_of(diagnosis.evidence, is_plain)) std::abort();
  if (diagnosis.failed_bytes.value_or(0) < 0) std::abort();
  return 0;
}
