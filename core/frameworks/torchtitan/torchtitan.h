#pragma once

#include "frameworks/reader.h"

namespace willfit {

// The defaults are those of the repository at the end of 2024, which calls itself 0.0.2.
struct TitanHabits {
  bool has_parallelism_section = false;
  bool has_compile_section = false;
  bool fuses_optimizer = false;
  bool accumulates = false;
  bool autocasts_without_fsdp = false;
  bool compiles_loss = false;
  bool insists_on_float8 = false;  // otherwise an older card gets a warning
  bool has_builtin_norm = false;
  bool fuses_builtin_norm = false;
  bool wraps_ends = false;  // the embedding is a unit, and so are the last norm and the head. All layers reshard
  bool reshards_root = false;
  bool has_small_debug_vocabulary = false;
  bool passes_grouped_heads = false;
};

TitanHabits titan_habits(const Stack& stack);

// How the experts of a flavour are weighed. Its architecture has their shapes, and still dense layers.
struct Flavor {
  bool weighs_inputs = false;
};

// From `model.name` and `model.flavor`, into the job. Call it once the length of rows is known.
Flavor read_flavor(Reader& reader, const TitanHabits& habits);

}  // namespace willfit
