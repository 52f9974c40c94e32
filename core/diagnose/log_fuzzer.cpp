// The target of scripts/fuzz.
#include <algorithm>
#include <cstdlib>

#include "diagnose/sieve.h"
#include "diagnose/why.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  // One sieve takes all inputs as chunks of an endless log. Alone, it would keep each of them whole.
  static willfit::Sieve sieve;
  sieve.feed(bytes);

  willfit::Log log;
  log.add("fuzz.log", {{.bytes = bytes}});
  const willfit::Diagnosis diagnosis = willfit::diagnose(log);

  const auto is_plain = [](const std::string& words) {
    return std::ranges::all_of(words, [](char letter) { return letter >= ' ' && letter <= '~'; });
  };
  if (!is_plain(diagnosis.message) || !std::ranges::all_of(diagnosis.evidence, is_plain)) std::abort();
  if (diagnosis.failed_bytes.value_or(0) < 0) std::abort();
  return 0;
}
