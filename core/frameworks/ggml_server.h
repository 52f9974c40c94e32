#pragma once

#include <string>
#include <vector>

#include "engines/ggml_run.h"
#include "frameworks/reader.h"
#include "frameworks/server.h"

namespace willfit {

// A model as llama.cpp loads it, alone or inside Ollama.
struct GgmlJob {
  std::string program;
  std::string_view package;
  GgmlModel model;
  GgmlRun run;
  Placement placement;
  std::vector<size_t> card_indices;  // among the job's, for each card of the placement
  // What the program lets the buffers take on each card, where it chose the layers itself.
  std::vector<int64_t> budgets;
  bool places_by_formula = false;
  int64_t context_copies = 1;  // the run has this many of the context that the user sets
  bool maps_weights = true;
  bool is_stand_in = false;  // the program's own graph is another
  Named layers;
  Named context;
  // As the user would write them, up to the value.
  std::string_view layers_flag;
  std::string_view context_flag;
  std::string_view experts_flag;   // empty where there is none to keep some layers' experts on the host
  std::string_view smaller_cache;  // with its value
};

// What is left of a card for the buffers.
int64_t free_for_buffers(const Gpu& gpu);

// Makes the job the reading's server.
void serve_with_ggml(Reader& reader, GgmlJob job);
// Null for a reading with another server, or with none.
const GgmlJob* ggml_job_of(const Reading& reading);

// Why it does not fit or what stays on the CPU, and what would change that.
void explain_ggml(const GgmlJob& job, const GgmlLoad& load, const Reading& reading, Serving& serving);

}  // namespace willfit
