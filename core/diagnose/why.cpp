#include "diagnose/why.h"

#include <algorithm>

#include "base/text.h"
#include "diagnose/dimensions.h"
#include "diagnose/given_job.h"
#include "diagnose/job_replay.h"
#include "diagnose/rules.h"
#include "estimate/answer.h"
#include "estimate/host_use.h"

namespace willfit {
namespace {

std::optional<Clues> read_clues(const Log& log) {
  const auto failure = first_failure(log, find_signs(log));
  if (!failure) return std::nullopt;
  Clues clues{.log = log,
              .failure = *failure,
              .stack = read_stack(failure->traceback),
              .smi = read_smi(log),
              .growth = find_growth(log, failure->sign.line)};
  if (clues.symptom() == Symptom::allocator_refused) clues.card = read_card_state(log, failure->sign.offset);
  for (const Log::Line& line : log.lines()) clues.ranks = std::max(clues.ranks, line.rank + 1);
  return clues;
}

Program program_of(const Clues& clues) {
  const Passage whole = clues.log.whole();
  if (whole.has("ollama|llama runner|requires more system memory")) return Program::ollama;
  if (clues.symptom() == Symptom::buffer_refused) return Program::llama_cpp;
  if (clues.stack_has("sglang/")) return Program::sglang;
  if (clues.stack_has("vllm/")) return Program::vllm;
  if (clues.failure.traceback.size() > 2) return Program::pytorch;
  if (whole.has("sglang|mem-fraction-static|Load weight begin|Capture cuda graph")) return Program::sglang;
  const bool is_vllm =
      whole.has("vllm|gpu_memory_utilization|GPU memory utilization|Starting to load model|GPU KV cache size") ||
      holds_any(clues.line().text, "Vllm|EngineCore");
  return is_vllm ? Program::vllm : Program::pytorch;
}

Diagnosis explain(const Clues& clues) {
  using enum Symptom;
  Diagnosis diagnosis{.program = program_of(clues),
                      .message = clues.failure.message,
                      .where = clues.log.where(clues.failure.sign.line)};
  switch (clues.symptom()) {
    case allocator_refused: explain_allocator(clues, diagnosis); break;
    case driver_refused:
    case library_failed: explain_driver(clues, diagnosis); break;
    case wake_refused:
    case buffer_refused:
    case pool_too_small:
    case card_not_free:
    case weights_too_large:
    case duplicate_gpu: explain_engine(clues, diagnosis); break;
    case host_refused:
    case host_killed:
    case worker_killed:
    case shared_memory_full:
    case killed: explain_host(clues, diagnosis); break;
    default: explain_crash(clues, diagnosis);
  }
  if (clues.symptom() != echo && clues.failure.echoes > 0) {
    diagnosis.evidence.emplace_back("What the launcher and the other ranks report follows from this failure.");
  }
  return diagnosis;
}

// The figures may speak before anything fails.
Diagnosis explain_without_failure(const Log& log) {
  Diagnosis diagnosis;
  for (const Growth& growth : find_growth(log, log.lines().size())) {
    diagnosis.suspect(Cause::leak);
    diagnosis.limit = growth.on_host ? Limit::host : Limit::gpu;
    diagnosis.evidence.push_back(growth.evidence);
  }
  if (diagnosis.cause == Cause::unknown && find_piled_ranks(read_smi(log), diagnosis)) diagnosis.limit = Limit::gpu;
  if (diagnosis.cause == Cause::unknown && !log.files().empty()) {
    diagnosis.evidence.push_back(
        text("No error, exception or kill is reported in {}. A process that the kernel kills leaves none.",
             join(log.files(), ", ")));
  }
  return diagnosis;
}

Cause host_cause_of(const Estimate& estimate) {
  const HostMoment peak = host_peak(estimate.reading.job, estimate.outcome.host);
  if (peak.loaders.total() > peak.tensors + peak.processes) return Cause::host_dataloader;
  if (peak.processes > peak.tensors) return Cause::host;
  const auto& parts = estimate.outcome.host.parts;
  const auto largest = static_cast<Part>(std::ranges::max_element(parts) - parts.begin());
  if (largest != Part::weights && largest != Part::weight_copies) return Cause::host_offload;
  return estimate.outcome.host.phase == Phase::load ? Cause::host_load : Cause::host;
}

void weigh_host(const Estimate& estimate, Diagnosis& diagnosis) {
  const int64_t ram = estimate.reading.host_ram;
  diagnosis.evidence.push_back(
      text("The job needs about {} of RAM on a node{}.", format_bytes(estimate.host_need.best),
           ram > 0 ? text(", which has {}", format_bytes(ram)) : ". Give yours with --host-ram"));
  if (estimate.host_verdict == Verdict::fits || (diagnosis.settled && diagnosis.cause != Cause::host)) return;
  const Cause cause = host_cause_of(estimate);
  if (cause == Cause::host) return;
  const bool agrees = diagnosis.cause == cause || diagnosis.cause == Cause::host;
  diagnosis.suspect(cause);
  diagnosis.settled = agrees && estimate.host_verdict == Verdict::oom;
  if (diagnosis.settled) diagnosis.alternatives.clear();
}

// What `check` would blame, if that is about the memory that ran out.
void lead_with_finding(const Estimate& estimate, Diagnosis& diagnosis) {
  const Value answer = to_answer(estimate);
  const auto* code = answer.find("why")->get<std::string>();
  const auto* limit = answer.find("limit")->get<std::string>();
  const bool is_the_jobs =
      is_tensors(diagnosis.cause) || (diagnosis.limit != Limit::gpu && diagnosis.cause != Cause::leak);
  if (!code || !limit || *limit != name_of(diagnosis.limit) || !is_the_jobs) return;
  diagnosis.leading = *code;
  diagnosis.advice.insert(diagnosis.advice.begin(), std::ranges::find(estimate.findings, *code, &Finding::code)->fix);
}

void use_job(const Clues& clues, GivenJob& job, Sources& sources, Diagnosis& diagnosis) {
  if (!job.estimate) return;
  const bool by_torch = clues.symptom() == Symptom::allocator_refused || clues.symptom() == Symptom::driver_refused;
  if (diagnosis.limit == Limit::gpu && by_torch && !job.estimate->reading.server) {
    const Request asked = job.request;
    replay_job(job.estimate->reading, clues.card, job.request, diagnosis);
    if (asked.longest_row != job.request.longest_row || asked.image_size != job.request.image_size) job.check(sources);
  }
  if (!job.estimate) return;
  const Estimate& estimate = *job.estimate;
  if (diagnosis.limit == Limit::host) weigh_host(estimate, diagnosis);
  lead_with_finding(estimate, diagnosis);
  if (diagnosis.limit == Limit::gpu) {
    diagnosis.evidence.push_back(text("The job needs about {} on a card, and this one has {}.",
                                      format_bytes(estimate.need.best), format_bytes(estimate.reading.gpu.capacity)));
  }
}

}  // namespace

Passage Clues::around(size_t before, size_t after) const {
  before = std::min(before, failure.sign.offset);
  return log.from(failure.sign.offset - before, before + after);
}

Diagnosis diagnose(const Log& log) {
  const auto clues = read_clues(log);
  Diagnosis diagnosis = clues ? explain(*clues) : explain_without_failure(log);
  if (clues && diagnosis.cause == Cause::not_memory) tie_crash_to_setting(*clues, {}, diagnosis);
  if (clues && clues->card.request && diagnosis.limit == Limit::gpu) {
    name_by_dimensions(dimensions_in(log), clues->card, diagnosis);
  }
  advise(log, false, diagnosis);
  return diagnosis;
}

Diagnosis why(const Remains& remains, const Request& request, Sources& sources) {
  const Log& log = remains.log;
  const auto clues = read_clues(log);
  Diagnosis diagnosis = clues ? explain(*clues) : explain_without_failure(log);
  for (const Snapshot& snapshot : remains.snapshots) explain_snapshot(snapshot, diagnosis);

  GivenJob job(request, clues ? &*clues : nullptr, sources);
  if (clues && remains.snapshots.empty()) use_job(*clues, job, sources, diagnosis);
  explain_recordings(remains.recordings, diagnosis);
  if (job.estimate) diagnosis.findings = job.estimate->findings;
  if (clues && diagnosis.cause == Cause::not_memory)
    tie_crash_to_setting(*clues, std::vector(diagnosis.findings), diagnosis);
  const bool was_replayed = job.estimate && !job.estimate->reading.server;
  if (clues && clues->card.request && diagnosis.limit == Limit::gpu && !was_replayed) {
    name_by_dimensions(job.dimensions(log, sources), clues->card, diagnosis);
  }
  diagnosis.to_plan = job.to_plan();
  diagnosis.assumptions = job.assumptions();
  advise(log, job.is_given(), diagnosis);
  follow_up_recordings(remains.recordings, diagnosis);
  return diagnosis;
}

}  // namespace willfit
