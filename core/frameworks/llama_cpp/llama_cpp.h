#pragma once

#include "frameworks/engine_options.h"
#include "frameworks/ggml_server.h"
#include "frameworks/llama_cpp/habits.h"
#include "settings/command.h"

namespace willfit {

// The programs differ in their defaults.
enum class LlamaProgram : uint8_t { server, chat, tool, bench, python, python_server };

// Reads which layers go to which card, and lets llama.cpp fit what the user left open.
void place_llama_cpp(Reader& reader, const Command& command, LlamaProgram program, const LlamaCppHabits& habits,
                     GgmlJob& job);

// A draft model, or the model's own layers for multi-token prediction, on the cards that the job already has.
// `shares` are those of the cards. Null if there is neither.
std::shared_ptr<const GgmlDraft> read_llama_draft(Reader& reader, const LlamaCppHabits& habits,
                                                  const std::vector<double>& shares, GgmlJob& job);

const GgmlType& read_cache_type(Reader& reader, const Named& setting);
// "CUDA0,CUDA2" as indices among the job's cards. Nothing where the program chooses.
std::optional<std::vector<size_t>> read_device_list(Reader& reader, const Named& setting);

// llama-bench takes lists, and the largest of each counts.
std::optional<int64_t> largest_count(Reader& reader, const Named& setting, int64_t least, int64_t most);

}  // namespace willfit
