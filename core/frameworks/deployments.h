// What the readers of vLLM and SGLang share.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engines/deployment.h"
#include "frameworks/reader.h"
#include "frameworks/server.h"

namespace willfit {

inline constexpr int64_t most_engine_ranks = 1 << 16;
inline constexpr int64_t most_guesses = 256;

// In GiB, from the logs in docs/vllm.md.
inline constexpr Spread late_context_gib{0.03, 0.12, 0.15};
inline constexpr Spread hopper_collectives_gib{1.3, 1.85, 2};

struct SettingAlias {
  std::string_view written;
  std::string_view name;
};

// Lets a reader ask for `tensor_parallel_size` where the job has `tensor-parallel-size` or an alias.
void unify_spellings(Settings& settings, std::span<const SettingAlias> aliases);
// "--max-model-len 4096" or "max_model_len=4096". An empty value turns a switch on.
std::string spell_setting(const Named& setting, const std::string& value, bool is_command_line);
// "a", or "any one of a, b or c".
std::string any_one_of(const std::vector<std::string>& choices);

// A count that may be written as 32k for 32,000 or as 32K for 32,768.
std::optional<int64_t> read_readable_count(Settings& settings, std::string_view key, int64_t most);
std::optional<int64_t> read_host_gib(Settings& settings, std::string_view key);
std::optional<double> read_share_of_card(Settings& settings, std::string_view key);
// Nothing for "auto".
std::optional<DType> read_engine_dtype(Settings& settings, std::string_view key);
// `kv_cache_dtype`, which a quantised checkpoint may decide.
bool read_fp8_cache(Reader& reader);

// `quantization` and `load_format`, once the model is read. FP8 made while loading becomes the architecture's packing.
// True for bitsandbytes.
bool read_engine_quantization(Reader& reader);
// The draft of this kind, whose model `key` names.
Draft read_draft(Reader& reader, Draft::Kind kind, std::string_view key, int64_t tokens);

// Gives each worker a card, and returns the one with the least room. `sizes` are the settings that count them.
Gpu place_workers(Reader& reader, std::string_view engine, int64_t workers, int64_t nodes, const Named& sizes);
// Refuses a tensor parallelism that the heads do not allow.
void check_split(Reader& reader, const Named& setting, int64_t cards, std::string_view pipeline_key);

// "1/2 of 8.03B parameters, bfloat16".
std::string describe_engine_weights(const Deployment& options, const Architecture& model, int64_t parameters);
// For a summary: formats, cards and the draft.
std::string describe_formats(const Deployment& options, const Architecture& model);
std::vector<std::string> describe_layout(const Deployment& options);

// For requests of this length, and of a few round lengths below it.
std::vector<HeldRequests> count_requests(int64_t tokens, const std::function<int64_t(int64_t tokens)>& held);
// What the engine makes of the card, and the requests that its pool holds. `cap` lets `most_running` run at once.
std::string describe_pool(const Outcome& outcome, int64_t pool_bytes, int64_t most_running, const Named& cap);
void note_engine_parts(Serving& serving, const std::string& weights, const std::string& step);

// In steps of 128 tokens, below the job's own context. 0 if there is none.
int64_t longest_that_passes(int64_t context, const std::function<bool(int64_t tokens)>& passes);
// As the processor leaves it, under its own cap on pixels or another.
int64_t largest_image_tokens(const Architecture::Vision& vision, std::optional<int64_t> most_pixels);

}  // namespace willfit
