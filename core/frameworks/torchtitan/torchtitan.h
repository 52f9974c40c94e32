#pragma once

#include "frameworks/reader.h"
#include "settings/command.h"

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
  bool has_config_functions = false;  // in which the loss and the checkpointing are objects
  bool always_shards = false;         // also on one GPU
  bool joins_qkv = false;
  bool has_rope_in_each_layer = false;
  bool captures_graphs = false;  // of forward and backward
  bool keeps_gradients_for_graphs = false;
  bool holds_chunk_logits = false;
  bool takes_flags = true;
  bool counts_tokens = false;     // a micro batch is one row of packed documents
  bool uses_remat = false;        // torch_remat, in place of PyTorch's checkpoints
  bool compiles_regions = false;  // the loss, the MLP's gate and the rotation. It no longer compiles layers
};

TitanHabits titan_habits(const Stack& stack);

void read_titan(Reader& reader, const Command& command);

// The value of `activation_checkpoint` or `activation_remat` is a class or a subcommand. This is its `mode`.
std::string checkpointing_mode(Reader& reader, const Named& setting);

// Whether the command chooses its config as releases do from 0.3.
bool names_titan_function(const Command& command);
// Adds the settings of that config beneath the command's, and settles the release if nothing names it.
void add_titan_function(Reader& reader);
// Sets the release where it is only assumed. False if it is known, and not from `since` to before `until`.
bool settle_titan_release(Reader& reader, Version since, Version until);

// What a function that ships with torchtitan returns. `function` has its module, and `length` is its `seq_len`.
std::optional<Value::Map> stock_titan_config(const std::string& function, std::optional<int64_t> length);
// The functions of that module that are known.
std::vector<std::string> stock_titan_names(const std::string& module);
// The context that a flavour of 0.4 gets, unless it is given one.
int64_t longest_context(std::string_view model, std::string_view flavor);

// How the experts of a flavour are weighed. Its architecture has their shapes, and still dense layers.
struct Flavor {
  bool weighs_inputs = false;
};

// From `model.name` and `model.flavor`, into the job. Call it once the length of rows is known.
Flavor read_flavor(Reader& reader, const TitanHabits& habits);

}  // namespace willfit
