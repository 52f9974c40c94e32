#pragma once

#include "loops/job.h"
#include "models/blueprint.h"

namespace willfit {

// The model as it is trained.
struct ModelSummary {
  int64_t parameters = 0;  // without adapters
  int64_t trained_parameters = 0;
  int64_t weight_bytes = 0;  // before any sharding
  int64_t frozen_bytes = 0;  // of those, what is not trained
  int64_t packed_parameters = 0;
  bool trains_float16 = false;
  bool trains_vision = false;  // a tower or its projector
  LoraCoverage lora;
};

// A model that is loaded, with the job's methods applied in the order that the frameworks do it.
class LoadedModel {
 public:
  enum class Role : uint8_t { trained, reference };

  // `prefix` starts its names in a trace.
  LoadedModel(const Job& job, Process& process, Role role, std::string_view prefix = {});

  const Architecture shapes;  // of this rank's part, under tensor parallelism
  const Blueprint plan;
  CausalLm model;
  const std::unique_ptr<Strategy> strategy;
  ModelSummary summary;

 private:
  Memory& host() const;
  void bring_in();
  void load_to_host();
  void warm_up(const Loading::WarmUp& rule);
  void cast_base();
  void apply_methods();
  void summarize();

  const Job& job_;
  const Loading& loading_;
  Process& process_;
};

}  // namespace willfit
