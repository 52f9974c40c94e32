#include "frameworks/vllm/findings.h"

#include <algorithm>
#include <optional>
#include <string>

#include "base/text.h"
#include "engines/vllm_graphs.h"
#include "frameworks/vllm/fixes.h"

namespace willfit {
namespace {

constexpr int64_t most_cards_tried = 16;

class Explainer {
 public:
  Explainer(const VllmTrial& trial, const VllmJob& job, const VllmRun& run, Verdict verdict)
      : trial_(trial), job_(job), options_(job.engine(trial.reading())), run_(run), verdict_(verdict) {}

  Finding pool_too_small(int64_t longest) const {
    const VllmEngine::Accounts& accounts = run_.accounts;
    std::string message = text(
        "{} Weights take {} of it, and the profiling pass and overheads {}, which leaves {} for the KV cache. {}{}",
        share(), format_bytes(accounts.weights), format_bytes(accounts.share - accounts.left - accounts.weights),
        accounts.left > 0 ? format_bytes(accounts.left) : "nothing", least_pool(),
        run_.holds_one_request ? ", and vLLM refuses to start if less is left." : ", so vLLM refuses to start.");
    if (accounts.weights > accounts.share) {
      message =
          text("{} The weights alone take {}, and one request of {} tokens another {}.", share(),
               format_bytes(accounts.weights), with_commas(options_.max_model_len), format_bytes(run_.one_request));
    }
    if (run_.holds_one_request && options_.compiles && options_.habits.tunes_on_copies) {
      message += " A first start, which compiles, may be left with less than later ones.";
    }
    const std::string fix = fixes([&](VllmFixes& found) {
      found.try_shorter_context(longest);
      found.try_more_cards(job_.cards);
      found.try_shares(1);
      if (!found.try_without_videos()) found.try_without_images();
      found.try_chunks();
      found.try_fp8_cache();
      found.try_fewer_sequences();
      found.try_eager();
    });
    return {.code = "vllm-pool-too-small",
            .severity = Severity::warning,
            .settings = {run_.least_pool > run_.one_request ? job_.names.sequences : job_.names.length,
                         job_.names.utilization},
            .message = message,
            .fix = fix};
  }

  Finding share_not_free() const {
    return {
        .code = "vllm-share-not-free",
        .severity = Severity::warning,
        .settings = {job_.names.utilization},
        .message = text("{} It refuses to start unless all of that is free, and about {} is, after its CUDA context{}.",
                        share(), format_bytes(std::max<int64_t>(run_.accounts.free_at_start, 0)),
                        job_.card.in_use > 0 ? " and other programs" : ""),
        .fix = fixes([](VllmFixes& found) { found.try_shares(-1); })};
  }

  Finding no_room_beside_pool() const {
    const bool counts_graphs = options_.habits.graphs.within_share || !options_.graphs;
    std::vector<std::string> beside{"the CUDA context"};
    if (job_.card.in_use > 0) beside.emplace_back("other programs");
    if (!counts_graphs) {
      const int64_t most = graph_bytes(options_, trial_.reading().job.architecture, Luck::high);
      beside.push_back(
          text("CUDA graphs (usually {}, at worst {})", format_bytes(run_.accounts.graphs), format_bytes(most)));
    }
    const std::string pool =
        options_.pool_bytes
            ? text("The pool is set to {}. The rest of the card must hold the weights,", format_bytes(run_.pool))
            : text("{} It fills that, and the other {} must hold", share(),
                   format_bytes(job_.card.capacity - run_.accounts.share));
    return {.code = "vllm-no-room-beside-pool",
            .severity = Severity::warning,
            .settings = {options_.pool_bytes ? job_.names.pool_bytes : job_.names.utilization},
            .message = text("{} {} and {}.", pool, join(beside, ", "),
                            job_.sampling.prompt_logprobs ? "the prompt's log-probabilities, which it does not profile"
                                                          : "whatever a step takes beyond the profiling pass"),
            .fix = fixes([&](VllmFixes& found) {
              if (!options_.pool_bytes) found.try_shares(-1);
              if (job_.sampling.prompt_logprobs) found.try_fewer_tokens();
              found.try_eager();
            })};
  }

  // Any client of a server may ask for these.
  std::optional<Finding> heavy_request() const {
    VllmJob heavy = job_;
    heavy.sampling = {.prompt_logprobs = true};
    std::string request = "One request with prompt_logprobs, or with echo and logprobs,";
    VllmRun run = trial_.run(heavy);
    if (!run.outcome.failure) {
      heavy.sampling = {.penalties = true, .logprobs = true, .verifies_all_drafts = true};
      request = text("A step of {} requests with penalties and logprobs", with_commas(options_.step_sequences()));
      run = trial_.run(heavy);
    }
    if (!run.outcome.failure) return std::nullopt;
    VllmFixes found(trial_, heavy, VllmFixes::Aim::likely);
    found.try_shares(-1);
    if (heavy.sampling.prompt_logprobs) found.try_fewer_tokens();
    if (heavy.sampling.penalties) found.try_fewer_sequences();
    return Finding{.code = "vllm-heavy-request",
                   .severity = Severity::warning,
                   .settings = {job_.names.utilization, job_.names.batched_tokens},
                   .message = text("{} can stop the server: it takes about {} more than the card has.", request,
                                   format_bytes(run.outcome.device_peak + job_.card.in_use - job_.card.capacity)),
                   .fix = found.empty() ? "Keep such requests short or away from it."
                                        : text("If clients send such requests, use {}.", found.list())};
  }

 private:
  std::string least_pool() const {
    if (run_.least_pool > run_.one_request) {
      return text("Its graphs want a block for the recurrent state of each of {} sequences, which takes {}",
                  with_commas(options_.max_sequences), format_bytes(run_.least_pool));
    }
    return text("One request of {} tokens takes {}", with_commas(options_.max_model_len),
                format_bytes(run_.one_request));
  }

  std::string share() const {
    if (options_.utilization == 1)
      return text("vLLM's share is the whole card, {}.", format_bytes(run_.accounts.share));
    return text("vLLM's share is {:g} of the card, {}.", options_.utilization, format_bytes(run_.accounts.share));
  }

  // What makes it fit, or failing that what makes it likely to run.
  template <typename Search>
  std::string fixes(Search search) const {
    VllmFixes sure(trial_, job_, VllmFixes::Aim::fits);
    search(sure);
    if (!sure.empty()) return text("It fits with {}.", sure.list());
    VllmFixes likely(trial_, job_, VllmFixes::Aim::likely);
    if (!run_.starts_and_serves()) search(likely);
    if (!likely.empty()) return text("It should run, though it is tight, with {}.", likely.list());
    if (!run_.holds_one_request && !options_.pool_bytes) {
      if (const int64_t cards = likely.try_more_cards(most_cards_tried); cards > 0) {
        return text("No one setting is enough here. It should run on {} such cards, with {}.", cards, likely.list());
      }
    }
    return verdict_ == Verdict::tight
               ? "No one setting makes it certain. Try it, and read the sizes in vLLM's log."
               : "No one setting is enough. Change several, use more or larger cards, or serve a quantised checkpoint.";
  }

  const VllmTrial& trial_;
  const VllmJob& job_;
  Vllm options_;
  const VllmRun& run_;
  Verdict verdict_;
};

}  // namespace

std::vector<Finding> explain_vllm(const VllmTrial& trial, const VllmJob& job, const VllmRun& run, Verdict verdict,
                                  int64_t longest) {
  const Explainer explainer(trial, job, run, verdict);
  std::vector<Finding> found;
  if (verdict != Verdict::fits) {
    // Of a tight job that usually runs, name what would stop it.
    const VllmRun worst = run.starts_and_serves() ? trial.run_unluckiest_start(job) : run;
    const bool pool_is_short = worst.least_capacity > job.card.capacity;
    if (!worst.found_share_free) {
      found.push_back(explainer.share_not_free());
    } else if (!job.engine(trial.reading()).pool_bytes && pool_is_short) {
      found.push_back(explainer.pool_too_small(longest));
    } else {
      found.push_back(explainer.no_room_beside_pool());
    }
  }
  if (run.starts_and_serves() && !job.knows_requests) {
    if (auto heavy = explainer.heavy_request()) found.push_back(*heavy);
  }
  return found;
}

}  // namespace willfit
