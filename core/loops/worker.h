#pragma once

#include <memory>

#include "loops/train.h"

namespace willfit {

// The micro batches that one rank makes of its rows.
struct Batches {
  int64_t count = 1;
  int64_t rows = 1;    // in the largest
  int64_t tokens = 1;  // of each of those, before ranks split it
};

// `job` is the one whose roles take turns, and `rows` are those of all ranks.
Batches batches_of(const Job& job, const Role& role, const MicroBatch& size, int64_t rows);

// Half the size, but no less than one row.
MicroBatch halved(const Job& job, const Role& role, MicroBatch size);

// How a role's model is loaded and run.
const Job& model_of(const Job& job, const Role& role);
// The ranks that split each of its rows.
int64_t shares_of_row(const Job& job, const Role& role);

// One role's model on one rank, whichever library runs it.
class Worker {
 public:
  enum class State : uint8_t { weights, gradients, optimizer };

  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  virtual ~Worker() = default;

  // One micro batch without a graph. As a reference, the model has its adapters off.
  virtual void score(const Batches& batches, bool as_reference) = 0;
  // Forward and backward. Gives the work of one micro batch.
  virtual Work train(const Batches& batches) = 0;
  virtual void step() = 0;
  virtual void save() = 0;

  // To the host, and back.
  virtual void park(State state) = 0;
  virtual void unpark(State state) = 0;

  // What it holds beside its own weights while it hands them to an engine.
  virtual std::vector<Tensor> collect_weights(HandOver::Holds holds) = 0;
  // The largest of them, whole.
  virtual int64_t largest_weight_bytes() = 0;
  virtual ModelSummary summary() = 0;
};

// Loads it. The job, the role and the process must outlive it.
std::unique_ptr<Worker> make_worker(const Job& job, const Role& role, Process& process, bool folds);
std::unique_ptr<Worker> make_megatron_worker(const Job& job, const Role& role, Process& process, bool folds);

}  // namespace willfit
