#pragma once

#include <memory>
#include <optional>

#include "loops/train.h"

namespace willfit {

// vLLM or SGLang, as a job whose roles take turns drives it.
class RunningEngine {
 public:
  RunningEngine() = default;
  RunningEngine(const RunningEngine&) = delete;
  RunningEngine& operator=(const RunningEngine&) = delete;
  virtual ~RunningEngine() = default;

  virtual void wake_weights() = 0;
  virtual void wake() = 0;
  // The largest step over these rows, which are one rank's.
  virtual void serve(int64_t rows, int64_t tokens) = 0;
  virtual void sleep() = 0;
  virtual EngineFigures figures() const = 0;
};

// It is awake. The job, the engine and the process must outlive it.
std::unique_ptr<RunningEngine> start_engine(const Job& job, const TurnEngine& engine, Luck luck, Process& process);

// Of the engine that generates on a trainer's card, under either loop.
struct EngineShare {
  const char* engine = "vLLM";
  double share = 0;  // of the card
  int64_t card_capacity = 0;
  int64_t tokens = 0;  // that it must hold of one sequence
  bool sleeps = false;
};
std::optional<EngineShare> engine_share_of(const Job& job);
Job with_engine_share(Job job, double share);

}  // namespace willfit
