#pragma once

#include "frameworks/reader.h"

namespace willfit {

inline constexpr int64_t most_workers = 4096;  // of one loader

// False for a value that only running the script would tell. No answer waits for one about the data, so it is passed
// over.
bool is_knowable(Settings& settings, std::string_view key);

// `usual` where it is not set, or cannot be known.
int64_t read_workers(Reader& reader, std::string_view key, int64_t usual);

struct Start {
  StartMethod method = StartMethod::fork;
  std::string way_to_fork;
};
// From the first of these settings that the job has, and from its system.
Start read_start(Reader& reader, std::string_view keys);

// Trainer's dataloader_* settings, once the job's rows and batches are known. A reader calls it only where its
// collator differs from the usual ones, whose pixels are float32.
void read_trainer_loaders(Reader& reader, DType pixels);

// After any framework's reader: Trainer's loaders for a job that trains and has none yet, and the data's size.
void complete_loaders(Reader& reader);

}  // namespace willfit
