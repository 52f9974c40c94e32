// transformers' Trainer, and the flags for the model that TRL adds and most scripts copy.
#pragma once

#include "frameworks/reader.h"
#include "frameworks/trainer_habits.h"

namespace willfit {

inline constexpr int64_t most_rows = int64_t{1} << 20;
inline constexpr int64_t most_tokens = int64_t{1} << 24;  // in a row, and in a micro batch

// The dtype, attention, quantisation and LoRA.
void read_model_flags(Reader& reader, const TrainerHabits& habits);

// TrainingArguments. Call it after `read_model_flags`.
void read_training_arguments(Reader& reader, const TrainerHabits& habits, bool evaluates_on_request);

// The allocator and cuBLAS, from the card, torch's version and the environment.
void read_cuda_setup(Reader& reader, const TrainerHabits& habits);

// Sets the longest row from the job's cap and --longest-row, once `job.rows` says how rows are made.
void read_row_length(Reader& reader, const Named& setting, std::optional<int64_t> cap);

// Lists the settings that no reader used and that are not known to be harmless.
void list_leftovers(Reader& reader);

}  // namespace willfit
