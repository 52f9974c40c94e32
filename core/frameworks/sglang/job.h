#pragma once

#include <functional>
#include <optional>

#include "engines/sglang.h"
#include "frameworks/server.h"
#include "frameworks/sglang/habits.h"

namespace willfit {

// An SGLang job as the user gave it. Its defaults hang on one another, so a variant of the job is a variant of this.
struct SglangJob {
  // The user's own name for each setting that a message may mention.
  struct Names {
    Named cache_dtype;
    Named chunk;
    Named context;
    Named fraction;
    Named no_graphs;
    Named requests;
    Named tensor_parallel;
  };

  SglangAsked asked;
  Sampling sampling;
  std::optional<int64_t> request_tokens;  // that the pool must hold
  std::optional<int64_t> batch;           // of the largest step, where it is not the usual one
  int64_t image_tokens = 0;               // of an image in that step
  bool knows_requests = false;            // a script makes them
  int64_t cards = 1;                      // that one replica could have
  Gpu card;                               // before NCCL takes its part
  Names names;

  Sglang engine(const Reading& reading) const {
    return sglang_defaults(reading.stack, card, reading.job.architecture, asked);
  }
};

// An engine's start, and its largest step.
struct SglangRun {
  Outcome outcome;
  SglangEngine::Accounts accounts;
  SglangPools::Sizes sizes;
  int64_t request_tokens = 0;
  int64_t least_pool = 0;  // for one such request
  int64_t longest_request = 0;
  int64_t batch = 0;
  int64_t context = 0;

  bool holds_request() const { return accounts.left >= least_pool; }
  bool serves() const { return holds_request() && !outcome.failure; }
};

// Runs a job and its variants on the given card. `doubt` is that of the evidence.
class SglangTrial {
 public:
  SglangTrial(const Reading& reading, double doubt) : reading_(reading), doubt_(doubt) {}

  SglangRun run(const SglangJob& job, Luck luck = Luck::usual, Trace* trace = nullptr) const;
  Need need(const SglangJob& job) const;
  bool fits(const SglangJob& job) const { return least_capacity(job, Luck::high) <= job.card.capacity; }
  // The longest context below the job's own with which it fits, in steps of 128 tokens. 0 if there is none.
  int64_t longest_context(const SglangJob& job) const;

  const Reading& reading() const { return reading_; }

 private:
  SglangRun run_on(const SglangJob& job, Luck luck, int64_t capacity, Trace* trace) const;
  int64_t least_capacity(const SglangJob& job, Luck luck) const;
  int64_t card_with_default_share(SglangJob job, int64_t share, int64_t taken_before) const;

  const Reading& reading_;
  double doubt_;
};

// Why a job does not fit, or which requests would stop one that does. Each fix that is named has been simulated.
std::vector<Finding> explain_sglang(const SglangTrial& trial, const SglangJob& job, const SglangRun& run,
                                    Verdict verdict, int64_t longest_context);

std::shared_ptr<const Server> make_sglang_server(const SglangJob& job);

}  // namespace willfit
