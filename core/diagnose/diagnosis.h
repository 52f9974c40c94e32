#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frameworks/reading.h"

namespace willfit {

enum class Cause : uint8_t {
  weights,
  optimizer,
  activations,
  attention,
  logits,
  kv_cache,
  gather,
  eval_accumulation,
  fragmentation,
  other_process,
  placement,
  leak,
  host_load,
  host_offload,
  host_dataloader,
  host,
  shared_memory,
  not_memory,
  unknown,
};

std::string_view name_of(Cause cause);

// Whether it is a kind of tensor on the card.
constexpr bool is_tensors(Cause cause) { return cause <= Cause::eval_accumulation; }

enum class Limit : uint8_t { none, gpu, host, shm };

// Empty for none.
std::string_view name_of(Limit limit);

// The program that failed, as far as advice depends on it.
enum class Program : uint8_t { pytorch, vllm, sglang, llama_cpp, ollama };

struct NamedTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::string dtype;

  // "logits, 4 x 2,048 x 128,256 in float32".
  std::string describe() const;
  Value to_value() const;
};

// The answer of `why`.
struct Diagnosis {
  Cause cause = Cause::unknown;
  bool settled = false;  // the input leaves no real doubt
  Limit limit = Limit::none;
  Program program = Program::pytorch;
  std::string message;  // the failure in the log's words; empty if it shows none
  std::string where;
  std::optional<int64_t> failed_bytes;
  std::optional<Phase> phase;
  std::optional<NamedTensor> tensor;
  std::vector<std::string> evidence;
  std::vector<Cause> alternatives;
  std::vector<std::string> collect_next;
  std::vector<std::string> advice;
  std::vector<Finding> findings;
  std::string leading;  // the code of the one that explains the failure, if any does
  std::vector<std::string> assumptions;

  Value::List snapshots;   // a report for each GPU of each
  Value::List recordings;  // a summary of each node, the one that tells most first
  Value to_plan;           // the options with which the job is worth a plan

  void settle(Cause found);
  // The likeliest cause. The one that it replaces becomes an alternative.
  void suspect(Cause likeliest);
  void allow(std::initializer_list<Cause> others);
};

// The JSON of `why`, as docs/why.md describes it.
Value to_answer(const Diagnosis& diagnosis);

}  // namespace willfit
