#include "diagnose/diagnosis.h"

#include <algorithm>

#include "base/text.h"
#include "estimate/answer.h"

namespace willfit {
namespace {

struct CauseWords {
  std::string_view name;
  std::string_view meaning;
};

constexpr auto cause_words = std::to_array<CauseWords>({
    {"weights", "the weights, or a second or wider copy of them, do not fit on the card"},
    {"optimizer", "gradients and optimizer state do not fit beside the weights"},
    {"activations", "the activations of a batch do not fit"},
    {"attention", "attention builds a matrix that grows with the square of the length"},
    {"logits", "tensors as wide as the vocabulary do not fit"},
    {"kv-cache", "the KV cache, or the share of the card that an engine takes for it, does not fit"},
    {"gather", "sharded weights or communication buffers are brought together on one card"},
    {"eval-accumulation", "evaluation collects its predictions on the card"},
    {"fragmentation", "enough memory is reserved and unused, but in no single block"},
    {"other-process", "another program holds the card's memory"},
    {"placement", "several ranks or replicas use the same card"},
    {"leak", "memory in use grows step after step"},
    {"host-load", "the host's RAM ran out while the model was loaded"},
    {"host-offload", "the host's RAM cannot hold what is offloaded to it"},
    {"host-dataloader", "the data loader's workers used up the host's RAM"},
    {"host", "the host's RAM ran out, not the card's memory"},
    {"shared-memory", "/dev/shm is full"},
    {"not-memory", "this failure is not a lack of memory"},
    {"unknown", "the input does not show the cause"},
});

Value::List list_of(const std::vector<std::string>& items) { return {items.begin(), items.end()}; }

Value or_null(std::string_view written) { return written.empty() ? Value() : Value(written); }

}  // namespace

std::string_view name_of(Cause cause) { return cause_words[static_cast<size_t>(cause)].name; }

std::string_view name_of(Limit limit) { return std::array{"", "gpu", "host", "shm"}[static_cast<size_t>(limit)]; }

std::string NamedTensor::describe() const {
  std::vector<std::string> sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), with_commas);
  return text("{}, {} in {}", name, sizes.empty() ? "1" : join(sizes, " x "), dtype);
}

Value NamedTensor::to_value() const {
  return Value::Map{{"name", name}, {"shape", Value::List(shape.begin(), shape.end())}, {"dtype", dtype}};
}

void Diagnosis::settle(Cause found) {
  cause = found;
  settled = true;
  std::erase(alternatives, found);
}

void Diagnosis::suspect(Cause likeliest) {
  if (cause != likeliest && cause != Cause::unknown) {
    std::erase(alternatives, cause);
    alternatives.insert(alternatives.begin(), cause);
  }
  cause = likeliest;
  settled = false;
  std::erase(alternatives, likeliest);
}

void Diagnosis::allow(std::initializer_list<Cause> others) {
  for (const Cause other : others) {
    const bool is_new = other != cause && other != Cause::unknown && std::ranges::count(alternatives, other) == 0;
    if (is_new) alternatives.push_back(other);
  }
}

Value to_answer(const Diagnosis& diagnosis) {
  Value::List alternatives;
  for (const Cause cause : diagnosis.alternatives) alternatives.emplace_back(name_of(cause));
  const Value failure = Value::Map{{"message", diagnosis.message}, {"where", diagnosis.where}};
  return Value::Map{
      {"schema", 1},
      {"cause", name_of(diagnosis.cause)},
      {"meaning", cause_words[static_cast<size_t>(diagnosis.cause)].meaning},
      {"settled", diagnosis.settled},
      {"limit", or_null(name_of(diagnosis.limit))},
      {"failure", diagnosis.message.empty() ? Value() : failure},
      {"failed_bytes", diagnosis.failed_bytes ? Value(*diagnosis.failed_bytes) : Value()},
      {"phase", diagnosis.phase ? Value(name_of(*diagnosis.phase)) : Value()},
      {"tensor", diagnosis.tensor ? diagnosis.tensor->to_value() : Value()},
      {"evidence", list_of(diagnosis.evidence)},
      {"alternatives", alternatives},
      {"collect_next", list_of(diagnosis.collect_next)},
      {"advice", list_of(diagnosis.advice)},
      {"findings", to_answer(diagnosis.findings)},
      {"why", or_null(diagnosis.leading)},
      {"to_plan", diagnosis.to_plan},
      {"assumptions", list_of(diagnosis.assumptions)},
      {"snapshots", diagnosis.snapshots},
      {"recordings", diagnosis.recordings},
  };
}

}  // namespace willfit
