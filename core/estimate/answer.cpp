#include "estimate/answer.h"

#include <algorithm>

#include "base/secrets.h"
#include "base/text.h"
#include "data/data_use.h"
#include "estimate/host_answer.h"
#include "estimate/unified.h"

namespace willfit {
namespace {

using List = Value::List;
using Map = Value::Map;

constexpr size_t most_tensors = 25;

template <typename Range>
List list_of(const Range& items) {
  List list(items.begin(), items.end());
  return list;
}

Value or_null(std::optional<int64_t> count) { return count ? Value(*count) : Value(); }

Map phases(const Peaks& peaks, int64_t Peaks::InPhase::* counter) {
  Map result;
  for (size_t i = 0; i < phase_names.size(); ++i) {
    if (const auto& highest = peaks.phases[i]) result.push_back({phase_names[i], (*highest).*counter});
  }
  return result;
}

List tensors(const Breakdown& peak) {
  List result;
  for (const Breakdown::Group& group : peak.groups) {
    if (result.size() == most_tensors) break;
    result.emplace_back(Map{{"name", group.name},
                            {"shape", list_of(group.shape)},
                            {"dtype", name_of(group.dtype)},
                            {"part", name_of(group.part)},
                            {"count", group.count},
                            {"bytes", group.bytes}});
  }
  return result;
}

List need_parts(const Estimate& estimate) {
  List result;
  for (const NeedPart& part : estimate.need_parts) {
    result.emplace_back(Map{{"name", part.name}, {"bytes", part.bytes}, {"note", part.note}});
  }
  return result;
}

List stages(const Estimate& estimate) {
  List result;
  for (const StageUse& stage : estimate.stages) {
    result.emplace_back(Map{{"first", stage.run.first},
                            {"last", stage.run.last},
                            {"layers", stage.run.layers},
                            {"in_flight", stage.run.in_flight},
                            {"state_bytes", stage.resident},
                            {"peak_allocated_bytes", stage.allocated},
                            {"fullest", stage.run.first == estimate.reading.job.stage}});
  }
  return result;
}

Map gpu(const Estimate& estimate) {
  const Gpu& card = estimate.reading.gpu;
  const Outcome& outcome = estimate.outcome;
  const Peaks& peaks = outcome.peaks;
  Map parts;
  Map notes;
  for (size_t i = 0; i < part_names.size(); ++i) {
    parts.push_back({part_names[i], estimate.peak.parts[i]});
    if (estimate.peak.parts[i] > 0) notes.push_back({part_names[i], estimate.part_notes[i]});
  }
  // Paged state shows in nvidia-smi for as long as there is room for it.
  const int64_t paged = std::clamp<int64_t>(card.capacity - card.in_use - outcome.device_peak, 0, peaks.paged);
  return {
      {"name", card.name},
      {"index", or_null(estimate.card_index)},
      {"capacity_bytes", card.capacity},
      {"in_use_bytes", card.in_use - card.host_share},
      {"context_bytes", estimate.reading.job.cuda.context_bytes - estimate.reading.nccl_bytes},
      {"nccl_bytes", estimate.reading.nccl_bytes},
      {"peak_requested_bytes", peaks.requested},
      {"peak_allocated_bytes", peaks.allocated},
      {"peak_reserved_bytes", peaks.reserved},
      {"peak_total_bytes", outcome.device_peak + paged},
      {"low_bytes", estimate.need.low},
      {"high_bytes", estimate.need.high},
      {"headroom_bytes", card.capacity - estimate.need.best},
      {"peak_phase", name_of(peaks.phase)},
      {"failing_phase", outcome.failure ? Value(name_of(outcome.failure->phase)) : Value()},
      {"phases", phases(peaks, &Peaks::InPhase::allocated)},
      {"requested_phases", phases(peaks, &Peaks::InPhase::requested)},
      {"parts", parts},
      {"part_notes", notes},
      {"need_parts", need_parts(estimate)},
      {"tensors", tensors(estimate.peak)},
      {"stages", stages(estimate)},
  };
}

// The worst first.
std::vector<std::string_view> limits(const Estimate& estimate) {
  std::vector<std::string_view> result;
  for (const Verdict verdict : {Verdict::oom, Verdict::tight}) {
    if (estimate.gpu_verdict == verdict) result.emplace_back("gpu");
    if (estimate.host_verdict == verdict) result.emplace_back("host");
    if (estimate.shm_verdict == verdict) result.emplace_back("shm");
  }
  return result;
}

// The code of the finding that best says why the job does not fit.
Value leading_cause(const Estimate& estimate) {
  constexpr std::string_view on_card =
      "unquantized-experts kbit-upcast float32-weights engine-share standby-never-sleeps unquantized-weights "
      "large-micro-batch idle-state large-grpo-batch large-images checkpointing-off large-rollout "
      "unsharded-gradients quadratic-attention unsharded-optimizer recomputation-off "
      "evaluation-peak fragmentation known-memory-fault vllm-pool-too-small vllm-share-not-free "
      "vllm-no-room-beside-pool buffers-too-large sglang-pool-too-small sglang-no-room-beside-pool";
  if (estimate.verdict() == Verdict::fits) return {};
  const std::string_view limit = limits(estimate).front();
  const std::string_view on_node = limit == "host" ? "host-ram loader-ram spawned-workers" : "small-shm";
  for (const Finding& finding : estimate.findings) {
    const bool is_unpacked = finding.code == "unpacked-checkpoint" && estimate.peak.largest_part() == Part::weights;
    if (is_unpacked && limit == "gpu") return finding.code;
    if (has_word(limit == "gpu" ? on_card : on_node, finding.code)) return finding.code;
  }
  return {};
}

Value engine(const Outcome& outcome) {
  if (!outcome.engine) return {};
  List requests;
  for (const auto& [tokens, count] : outcome.engine->requests) {
    requests.emplace_back(Map{{"tokens", tokens}, {"count", count}});
  }
  return Map{{"kv_tokens", outcome.engine->kv_tokens},
             {"gpu_layers", or_null(outcome.engine->gpu_layers)},
             {"requests", requests}};
}

Map versions(const Stack& stack) {
  Map result;
  for (const Stack::Package& package : stack.packages) {
    result.push_back(
        {std::string(package.name), Map{{"version", package.version.str()}, {"from", name_of(package.from)}}});
  }
  return result;
}

Map evidence(const Reading& reading) {
  Map result;
  for (const std::string& path : paths_of(reading)) result.push_back({path, name_of(basis_of(path))});
  return result;
}

List findings(const std::vector<Finding>& found) {
  constexpr std::array severities{"error", "warning", "note"};
  List result;
  for (const Finding& finding : found) {
    List names;
    Value where;
    for (const Named& setting : finding.settings) {
      names.emplace_back(setting.name);
      if (where.is_null() && !setting.where.empty()) where = setting.where;
    }
    result.emplace_back(Map{{"code", finding.code},
                            {"severity", severities[static_cast<size_t>(finding.severity)]},
                            {"settings", names},
                            {"message", finding.message},
                            {"fix", finding.fix},
                            {"where", where}});
  }
  return result;
}

}  // namespace

Value to_answer(const std::vector<Finding>& found) { return findings(found); }

Value to_answer(const Estimate& estimate) {
  const Reading& reading = estimate.reading;
  const ModelSummary& model = estimate.outcome.model;
  const List short_of = list_of(limits(estimate));
  return Map{
      {"schema", 1},
      {"verdict", name_of(estimate.verdict())},
      {"basis", name_of(estimate.basis)},
      {"limits", short_of},
      {"limit", short_of.empty() ? Value() : short_of.front()},
      {"why", leading_cause(estimate)},
      {"fits_up_to_tokens", or_null(estimate.fits_up_to_tokens)},
      {"job", Map{{"framework", reading.framework},
                  {"ranks", reading.job.parallelism.ranks},
                  {"serves", reading.server != nullptr},
                  {"generates", reading.job.new_tokens() > 0},
                  {"summary", estimate.summary},
                  {"outlook", estimate.outlook}}},
      {"model", Map{{"name", reading.model},
                    {"type", reading.job.architecture.type},
                    {"parameters", model.parameters},
                    {"trainable_parameters", model.trained_parameters}}},
      {"gpu", gpu(estimate)},
      {"host", host_answer(estimate)},
      {"shm", shm_answer(estimate)},
      {"unified", unified_answer(estimate)},
      {"engine", engine(estimate.outcome)},
      {"data", reading.data ? data_answer(*reading.data, estimate.fits_up_to_tokens) : Value()},
      {"settings", Secrets().hide_in(reading.settings)},
      {"versions", versions(reading.stack)},
      {"evidence", evidence(reading)},
      {"findings", findings(estimate.findings)},
      {"assumptions", list_of(reading.assumptions)},
      {"unmodelled", list_of(reading.unmodelled)},
  };
}

}  // namespace willfit
