#pragma once

#include "engines/vllm.h"
#include "loops/train.h"

namespace willfit {

// A vLLM engine in the trainer's process, as GRPO drives it.
class Colocated {
 public:
  // Starts it. `frozen_bytes` are the trainer's weights, which it may share.
  Colocated(const Job& job, const Grpo& grpo, Process& process, int64_t frozen_bytes);

  void wake_weights();
  void wake();
  void generate_and_sleep(int64_t rows, int64_t prompt_tokens);

  // Adds its figures. Where the peak is the engine's, what it holds counts as resident.
  void note_in(Outcome& outcome) const;

 private:
  void sleep();
  EngineFigures figures() const;

  const Grpo& grpo_;
  Process& process_;
  VllmEngine engine_;
  int64_t bytes_awake_ = 0;
};

}  // namespace willfit
