#pragma once

#include <string>
#include <vector>

#include "hardware/hardware.h"
#include "loops/job.h"
#include "settings/settings.h"
#include "settings/stack.h"

namespace willfit {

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
    Named attention;
    Named batch_size;
    Named checkpointing;
    Named dtype;
    Named eval_batch_size;
    Named length;
    Named lora;
    Named lora_dropout;
    Named lora_targets;
    Named mixed_precision;
    Named optimizer;
    Named quantization;
  };

  Job job;
  Gpu gpu;
  Stack stack;
  std::string framework;
  std::string model;
  Names names;
  bool asks_for_checkpointing = false;
  Checkpointing checkpointing_if_on = Checkpointing::off;  // the kind that turning it on would give
  std::vector<Objection> ignored;
  std::vector<Objection> refused;  // the framework stops with an error
  std::vector<std::string> assumptions;
  std::vector<std::string> unmodelled;
};

// Reads the files and the command as their framework would, at the job's versions.
Reading read_job(const Request& request, Sources& sources);

}  // namespace willfit
