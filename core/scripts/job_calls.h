#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "scripts/python/datum.h"
#include "scripts/surroundings.h"

namespace willfit {

// Of all that a script asks of libraries, the calls that make up its job.
class JobCalls {
 public:
  using Call = python::Object;

  JobCalls(const std::vector<Call*>& calls, Surroundings& surroundings);

  // The calls with one of these last names, in order.
  std::vector<const Call*> named(std::string_view names) const;
  // Those of them that act on the job's model, before the job or after it.
  std::vector<const Call*> on_model(std::string_view names, bool is_after = false) const;
  bool is_before_job(const Call& call) const { return !job || call.serial < job->serial; }
  // False where it hangs on a condition that the loading of the model does not hang on.
  bool is_certain(const Call& call) const { return call.is_certain || (load && !load->is_certain); }
  bool trains() const { return entry.ends_with("Trainer"); }
  bool is_unsloth() const { return loader.starts_with("Fast"); }

  const std::vector<Call*>& all;
  std::string entry;                // as in Command
  std::string loader;               // as in Command
  const Call* job = nullptr;        // the trainer, the engine, `generate` or `pipeline`
  const Call* load = nullptr;       // `from_pretrained`
  const Call* arguments = nullptr;  // the trainer's config
  const Call* foreign = nullptr;    // a way of training that has no reader

 private:
  void find_trainer(Surroundings& surroundings);
  void find_lone_config();
  void find_inference();
  void find_load();
};

// The load that a model came from, through what wraps it. Null if that is not known.
const python::Object* load_behind(const python::Object* model);

}  // namespace willfit
