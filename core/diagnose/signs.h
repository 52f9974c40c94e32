#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/traceback.h"

namespace willfit {

// What a program says when it fails. A sign of an earlier group outweighs any of a later one.
enum class Symptom : uint8_t {
  // These name the failure.
  allocator_refused,  // PyTorch's own message, or another that gives a size
  driver_refused,     // CUDA or a library found no memory, outside PyTorch's allocator
  wake_refused,       // vLLM's sleeping memory
  buffer_refused,     // ggml's
  pool_too_small,
  card_not_free,
  weights_too_large,
  host_refused,
  host_killed,
  worker_killed,
  shared_memory_full,
  duplicate_gpu,
  device_fault,
  other_limit,  // sounds like memory and is not
  // A library that failed to start, as it does on a full card and for other reasons.
  library_failed,
  // SIGKILL, from whoever.
  killed,
  // Any other exception or crash.
  crashed,
  timed_out,
  // What the other ranks and the launcher say afterwards.
  echo,
};

struct Sign {
  Symptom symptom{};
  size_t line = 0;
  size_t offset = 0;  // in the squeezed text
};

// The wordings, as programs print them.
std::vector<std::string> sign_phrases();

// In the order of the log.
std::vector<Sign> find_signs(const Log& log);

// The failure that the others follow from.
struct LoggedFailure {
  Sign sign;
  Traceback traceback;
  std::string message;
  int64_t repeats = 0;  // other lines that say the same, mostly other ranks'
  int64_t echoes = 0;
};

std::optional<LoggedFailure> first_failure(const Log& log, const std::vector<Sign>& signs);

}  // namespace willfit
