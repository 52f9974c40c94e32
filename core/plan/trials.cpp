#include "plan/trials.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "estimate/findings.h"
#include "plan/step_time.h"

namespace willfit {
namespace {

constexpr std::string_view may_crash =
    "image-cut-off known-memory-fault qlora-zero3-checkpointing sglang-heavy-request vllm-heavy-request";
constexpr std::string_view in_vain =
    "fused-loss-without-labels ignored-setting lora-kernels-skipped lora-not-qlora nothing-to-shard "
    "offload-replaces-optimizer rewritten-setting standby-never-sleeps";

bool is_same(const Finding& one, const Finding& other) {
  const auto subject = [](const Finding& finding) { return finding.settings.empty() ? "" : finding.settings[0].name; };
  return one.code == other.code && subject(one) == subject(other);
}

// A framework may rewrite another setting to go with a move, as Unsloth picks the 4-bit upload of a model.
bool shows_move_in_vain(const Finding& finding) {
  const bool is_of_move = std::ranges::count(finding.settings, "--set", &Named::where) > 0;
  return has_word(in_vain, finding.code) && (is_of_move || finding.code != "rewritten-setting");
}

Trial trial_of(const Estimate& estimate) {
  const Reading& reading = estimate.reading;
  Trial trial{.runs = true,
              .spare = {reading.gpu.capacity - estimate.need.high,
                        reading.host_ram > 0 ? reading.host_ram - estimate.host_need.high : 0,
                        reading.shm > 0 ? reading.shm - estimate.shm_need.high : 0},
              .seconds = seconds_for_sample(reading, estimate.outcome)};
  // A finding may overrule the range.
  if (estimate.gpu_verdict != Verdict::fits) trial.spare[0] = std::min<int64_t>(trial.spare[0], -1);
  return trial;
}

}  // namespace

Value::Map joined(Value::Map changes, const Value::Map& more) {
  for (const Value::Entry& change : more) {
    std::erase_if(changes, [&](const Value::Entry& earlier) { return earlier.key == change.key; });
    changes.push_back(change);
  }
  return changes;
}

Request with_changes(Request request, const Value::Map& changes) {
  request.set = joined(std::move(request.set), changes);
  return request;
}

std::string spell(const Value& value) {
  std::vector<std::string> pieces;
  if (const auto* items = value.get<Value::List>()) {
    for (const Value& item : *items) pieces.push_back(spell(item));
    return text("[{}]", join(pieces, ", "));
  }
  if (const auto* entries = value.get<Value::Map>()) {
    for (const Value::Entry& entry : *entries) pieces.push_back(text("{}: {}", spell(entry.key), spell(entry.value)));
    return text("{{{}}}", join(pieces, ", "));
  }
  const auto* string = value.get<std::string>();
  if (!string) return value.quoted();
  std::string quoted = "\"";
  for (const char letter : *string) {
    const bool is_plain = letter != '"' && letter != '\\' && static_cast<unsigned char>(letter) >= ' ';
    quoted += is_plain ? std::string(1, letter) : text("\\u{:04x}", static_cast<int>(letter));
  }
  return quoted + "\"";
}

std::vector<Finding> objections_to(const Estimate& estimate, bool is_simulated) {
  std::vector<Finding> found = estimate.reading.findings;
  refused_setting_rule.find(estimate, found);
  ignored_setting_rule.find(estimate, found);
  if (!estimate.reading.server) {
    flash_attention_unusable_rule.find(estimate, found);
    known_memory_fault_rule.find(estimate, found);
  }
  if (!estimate.reading.server && is_simulated) {
    float16_gradients_rule.find(estimate, found);
    frozen_quantized_model_rule.find(estimate, found);
    fused_expert_dropout_rule.find(estimate, found);
  }
  return found;
}

void Trials::object(const std::vector<Finding>& findings, Result& result) const {
  for (const Finding& finding : findings) {
    const bool is_new = std::ranges::none_of(tolerated_, [&](const Finding& old) { return is_same(old, finding); });
    const bool crashes = finding.severity == Severity::error || (is_new && has_word(may_crash, finding.code));
    if (result.crashes || !(crashes || (is_new && shows_move_in_vain(finding)))) continue;
    result.objection = finding.message;
    result.crashes = crashes;
    result.trial.runs = false;
  }
}

const Trials::Result& Trials::kept(Results& results, const Value::Map& changes,
                                   const std::function<void(Result&)>& work) {
  const std::string key = spell(changes);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = results.find(key); found != results.end()) return found->second;
  }
  Result result;
  try {
    work(result);
  } catch (const Error& error) {
    result = {.objection = error.what()};
  }
  const std::scoped_lock lock(mutex_);
  return results.try_emplace(key, std::move(result)).first->second;
}

const Trials::Result& Trials::read(const Value::Map& changes) {
  return kept(readings_, changes, [&](Result& result) {
    const Estimate& estimate =
        result.estimate.emplace(Estimate{.reading = read_job(with_changes(request_, changes), workshop_.sources)});
    result.trial.runs = true;
    object(objections_to(estimate, false), result);
  });
}

const Trials::Result& Trials::simulate(Results& results, const Value::Map& changes, Depth depth) {
  const Result& reading = read(changes);
  if (!reading.estimate) return reading;
  const Reading& job = reading.estimate->reading;
  return kept(results, changes, [&](Result& result) {
    ++workshop_.tried;
    const Estimate& estimate = result.estimate.emplace(estimate_of(job, depth));
    result.trial = trial_of(estimate);
    object(objections_to(estimate, true), result);
    object(estimate.findings, result);
  });
}

const Trials::Result& Trials::probe(const Value::Map& changes) { return simulate(probes_, changes, Depth::sketch); }

const Trials::Result& Trials::confirm(const Value::Map& changes) {
  return simulate(confirmations_, changes, Depth::verdict);
}

}  // namespace willfit
