#include "frameworks/vllm/server.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "engines/vllm_graphs.h"
#include "engines/vllm_weights.h"
#include "frameworks/vllm/findings.h"

namespace willfit {
namespace {

std::string_view weights_format(const Vllm& options) {
  return options.bitsandbytes_4bit ? "4-bit" : name_of(options.dtype);
}

std::string describe_weights(const Vllm& options, int64_t parameters) {
  const int64_t shares = options.tensor_parallel * options.pipeline_parallel;
  return text("{}{:.2f}B parameters, {}{}", shares > 1 ? text("1/{} of ", shares) : "",
              static_cast<double>(parameters) / 1e9, weights_format(options),
              options.lora_rank > 0 ? ", and LoRA slots" : "");
}

std::string describe_step(const Vllm& options) {
  return text("{} tokens of {} requests", with_commas(options.step_tokens()), with_commas(options.step_sequences()));
}

std::string summarize(const Vllm& options) {
  constexpr std::array engines{"V0 engine", "V1 engine", "V1 engine with the V2 runner"};
  std::vector<std::string> pieces{text("vLLM's {}", engines[static_cast<size_t>(options.habits.runner)]),
                                  text("{} weights", weights_format(options)),
                                  text("{} cache", options.fp8_cache ? "fp8" : name_of(options.dtype)),
                                  text("context of {} tokens", with_commas(options.max_model_len)),
                                  "steps of " + describe_step(options),
                                  options.graphs ? "CUDA graphs" : "no CUDA graphs"};
  if (options.tensor_parallel > 1) pieces.push_back(text("tensor parallel over {} GPUs", options.tensor_parallel));
  if (options.pipeline_parallel > 1) pieces.push_back(text("{} pipeline stages", options.pipeline_parallel));
  return join(pieces, ", ");
}

std::string outlook(const Vllm& options, const VllmRun& run) {
  if (!run.starts_and_serves()) return {};
  const double requests = static_cast<double>(run.pool) / static_cast<double>(run.one_request);
  return text("On this card it takes about {}. Its pool of {} holds {} tokens: {:.1f} times the context of {}.",
              format_bytes(run.outcome.device_peak), format_bytes(run.pool),
              with_commas(run.outcome.engine.value_or(EngineFigures{}).kv_tokens), requests,
              with_commas(options.max_model_len));
}

// The least card, line by line.
std::vector<NeedPart> need_parts(const Vllm& options, const VllmRun& run, const Gpu& card, int64_t need,
                                 int64_t parameters) {
  const VllmEngine::Accounts& accounts = run.accounts;
  const int64_t outside = run.context + from_gib(options.habits.libraries_gib.usual) +
                          (options.tensor_parallel > 1 ? from_gib(options.habits.collectives_gib.usual) : 0);
  const int64_t step =
      run.outcome.peaks.requested - accounts.weights - run.pool - accounts.graphs - (outside - run.context);
  // Where the rest decides the need, the pool grows with the share.
  const bool is_one_request = !options.pool_bytes && need <= run.least_capacity;
  const auto share = static_cast<int64_t>(options.utilization * static_cast<double>(need));
  int64_t cache = std::max(run.one_request, std::min(run.pool, share - accounts.spent));
  if (is_one_request) cache = run.one_request;
  if (options.pool_bytes) cache = run.pool;
  const std::string pool = cache == run.pool ? "the pool" : "the pool on a card of that size";
  std::vector<NeedPart> parts{
      {"Weights", accounts.weights, describe_weights(options, parameters)},
      {"KV cache", cache,
       cache == run.one_request ? text("one request of {} tokens", with_commas(options.max_model_len)) : pool},
      {"Largest step", step, describe_step(options)},
      {"CUDA graphs", accounts.graphs, text("{} of them, sized from public logs", count_graphs(options))},
      {options.tensor_parallel * options.pipeline_parallel > 1 ? "CUDA and NCCL" : "CUDA context", outside, ""},
      {"Other programs", card.in_use, ""}};
  int64_t rest = need;
  for (const NeedPart& part : parts) rest -= part.bytes;
  parts.push_back({"Left unused", rest,
                   options.utilization < 1 && !options.pool_bytes
                       ? text("outside its share of {:g}, or in small pieces", options.utilization)
                       : "its margin, or in small pieces"});
  return parts;
}

// `max_model_len=auto`.
VllmJob with_length_fitted(VllmJob job, const VllmTrial& trial, Reading& reading) {
  const auto holds = [&](const VllmJob& variant) { return trial.run(variant).holds_one_request; };
  if (!job.fits_length || holds(job)) return job;
  const auto surely_holds = [&](const VllmJob& variant) {
    return trial.run_unluckiest_start(variant).least_capacity <= variant.card.capacity;
  };
  if (const int64_t tokens = trial.longest_context(job, surely_holds); tokens > 0) {
    job.asked.max_model_len = tokens;
    reading.assumptions.push_back(
        text("vLLM shortens the context to what its pool holds, which is at least {} tokens.", with_commas(tokens)));
  }
  return job;
}

class VllmServer final : public Server {
 public:
  VllmServer(VllmJob job, std::string_view packages) : job_(std::move(job)), packages_(packages) {}

  Serving serve(Reading& reading, Trace& trace, double doubt) const override {
    const VllmTrial trial(reading, doubt);
    const VllmJob job = with_length_fitted(job_, trial, reading);
    const Vllm options = job.engine(reading);
    const VllmRun run = trial.run(job, &trace);
    const int64_t parameters = count_parameters(reading.job.architecture);
    Serving serving{.outcome = run.outcome, .need = trial.need(job), .summary = summarize(options)};
    serving.outcome.model.parameters = parameters;
    note_refusal(serving.outcome, run);

    const Verdict verdict = serving.need.on(job.card);
    const auto fits = [&](const VllmJob& shorter) { return trial.fits(shorter); };
    const int64_t longest = verdict == Verdict::fits ? 0 : trial.longest_context(job, fits);
    serving.fits_up_to_tokens = longest;
    serving.findings = explain_vllm(trial, job, run, verdict, longest);
    serving.need_parts = need_parts(options, run, job.card, serving.need.best, parameters);
    serving.outlook = outlook(options, run);
    const auto note = [&](Part part) -> std::string& { return serving.part_notes[static_cast<size_t>(part)]; };
    note(Part::weights) = describe_weights(options, parameters);
    note(Part::kv_cache) = "the pool";
    note(Part::activations) = note(Part::logits) = describe_step(options);
    note(Part::graphs) = "sized from public logs";
    return serving;
  }

  std::vector<std::string> paths() const override { return {"engine vLLM"}; }
  std::string_view packages() const override { return packages_; }

 private:
  // The engine stops by itself where the simulation carries on.
  static void note_refusal(Outcome& outcome, const VllmRun& run) {
    const bool fails_loading = outcome.failure && outcome.failure->phase == Phase::load;
    if (!run.holds_one_request && !fails_loading) outcome.failure = Failure{.phase = Phase::profile};
    if (!run.found_share_free) outcome.failure = Failure{.phase = Phase::load};
  }

  VllmJob job_;
  std::string_view packages_;
};

}  // namespace

std::shared_ptr<const Server> make_vllm_server(const VllmJob& job, std::string_view packages) {
  return std::make_shared<VllmServer>(job, packages);
}

}  // namespace willfit
