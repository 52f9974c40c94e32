#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hardware/hardware.h"
#include "loops/job.h"
#include "settings/settings.h"
#include "settings/stack.h"

namespace willfit {

class Server;
struct DataUse;

enum class Severity : uint8_t { error, warning, note };

struct Finding {
  std::string_view code;
  Severity severity = Severity::note;
  std::vector<Named> settings;  // the first one that has a place gives the finding's
  std::string message;
  std::string fix;
};

// A change that people try when a job does not fit, as `--set` would make it.
struct Idea {
  std::string label;
  Value::Map changes;
};

// A setting that does not do what it seems to.
struct Objection {
  Named setting;
  std::string reason;
  std::string fix;
};

// What was made of a request: the job, and what a report needs in order to speak of it in the user's words.
struct Reading {
  // The user's name for each setting that a message may mention.
  struct Names {
    Named accumulation;
    Named attention;
    Named batch_size;
    Named checkpointing;
    Named completion_length;
    Named context_ranks;
    Named dtype;
    Named eval_batch_size;
    Named expert_ranks;
    Named image_cap;
    Named length;
    Named lora;
    Named lora_dropout;
    Named lora_targets;
    Named loss;  // that makes it leaner
    Named mixed_precision;
    Named optimizer;
    Named prefetch;
    Named quantization;
    Named sharding;
    Named step_in_backward;
    Named tensor_ranks;
    Named utilization;  // of an engine on the same card
    Named workers;
  };

  // The same for one of the roles that take turns. A name is empty where the role has no such setting.
  struct RoleNames {
    Named scoring;  // the rows or the token budget of a micro batch
    Named training;
    Named parks_weights;
    Named parks_optimizer;
  };

  Job job;
  std::shared_ptr<const Server> server;  // in place of all of the job but its model, cards and CUDA set-up
  Gpu gpu;                               // the one that is judged
  std::vector<Gpu> cards;                // those that the job uses on each node
  int64_t nccl_bytes = 0;                // part of the context
  int64_t host_ram = 0;                  // 0 where it is not known
  int64_t shm = 0;                       // likewise
  std::string shm_where;
  std::shared_ptr<const DataUse> data;  // of --data
  Stack stack;
  Value::Map settings;  // those whose values are known, by their own names
  std::string framework;
  std::string model;
  Names names;
  std::array<RoleNames, willfit::role_names.size()> role_names;
  bool asks_for_checkpointing = false;
  std::string_view flash_name = "flash_attention_2";  // the value of its setting
  std::string way_to_fork;  // where the loaders' workers are not forked: what to change so that they are
  bool evaluation_batch_is_fixed = false;
  bool checkpointing_is_negated = false;                   // its setting turns it off
  std::string_view checkpointing_word;                     // that turns it on, where the setting is no switch
  Checkpointing checkpointing_if_on = Checkpointing::off;  // the kind that turning it on would give
  std::vector<Objection> ignored;
  std::vector<Objection> refused;  // the framework stops with an error
  std::vector<Finding> findings;   // conflicts that have a code of their own
  std::vector<Idea> ideas;
  std::vector<std::string> untraced_paths;  // stand-ins that weaken the evidence
  std::vector<std::string> assumptions;
  std::vector<std::string> unmodelled;
};

// Reads the files and the command as their framework would, at the job's versions.
Reading read_job(const Request& request, Sources& sources);

}  // namespace willfit
