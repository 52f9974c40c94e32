// transformers' Trainer, and the flags for the model that TRL adds and most scripts copy.
#pragma once

#include "frameworks/reader.h"
#include "frameworks/trainer/habits.h"

namespace willfit {

inline constexpr int64_t most_rows = int64_t{1} << 20;
inline constexpr int64_t most_tokens = int64_t{1} << 24;  // in a row, and in a micro batch

// The dtype, attention, quantisation and LoRA.
void read_model_flags(Reader& reader, const TrainerHabits& habits);

// Parts of that, for a framework that reads the rest in its own way.
void read_attention(Reader& reader, const TrainerHabits& habits);
// Names, "all-linear" or one regular expression.
void set_lora_targets(Reader& reader, const TrainerHabits& habits, std::vector<std::string> targets, Lora& lora);
// What becomes of a checkpoint that comes quantised. Call it once the job's own dtype and quantisation are read.
void read_checkpoint(Reader& reader, const TrainerHabits& habits);
// The settings of a bitsandbytes checkpoint.
Quantization stored_quantization(Quantization usual, const std::shared_ptr<const Packing>& checkpoint);
std::optional<Loading::WarmUp> warm_up_for(const Job& job, const TrainerHabits& habits);
// What cannot be done over packed weights. Call it when the whole job is read.
void check_packed_job(Reader& reader);
// Takes the job's LoRA from the adapter that `key` or else the model's name leads to. False if there is none.
bool read_saved_adapter(Reader& reader, const TrainerHabits& habits, std::string_view key);
void read_requires_grad(Reader& reader);

// TrainingArguments. Call it after `read_model_flags`.
void read_training_arguments(Reader& reader, const TrainerHabits& habits, bool evaluates_on_request);

// What a script does around its trainer: metrics, and merging the adapter. Call it after `read_training_arguments`.
void read_script_steps(Reader& reader, bool is_run_clm);

// DDP, DeepSpeed, FSDP or a device map, and what that does to loading. `read_training_arguments` ends with it.
void read_sharding(Reader& reader, const TrainerHabits& habits);
// Each says whether the job uses it.
bool read_device_map(Reader& reader);
bool read_deepspeed(Reader& reader, const TrainerHabits& habits);
bool read_fsdp(Reader& reader, const TrainerHabits& habits);
// Findings for what DeepSpeed would refuse, or would not do.
void check_deepspeed(Reader& reader, const Zero& zero);

// Which of Liger's kernels are on.
struct LigerKernels {
  bool norm = true;
  bool gate = true;
  bool rope = true;
  bool cross_entropy = false;
  bool linear_cross_entropy = true;
};
void use_liger(Reader& reader, const Named& setting, const LigerKernels& kernels);

// The allocator and cuBLAS, from the card, torch's version and the environment.
void read_cuda_setup(Reader& reader, const TrainerHabits& habits);

// Sets the longest row from the job's cap and --longest-row, once `job.rows` says how rows are made.
void read_row_length(Reader& reader, const Named& setting, std::optional<int64_t> cap);

// The same for a job that generates, whose rows are its prompts. Call `read_images` first.
void read_prompt_length(Reader& reader, const Named& setting, std::optional<int64_t> cap);
// Refuses a pass that is past willfit's limit.
void limit_tokens(int64_t rows, int64_t tokens, const Named& setting);

// Sets the tokens of each row's image, before the row's length is known. The second cuts it down to that.
void read_images(Reader& reader);
void fit_image_in_row(Reader& reader, const Named& length);

// `top_k` and `top_p`.
void read_sampling(Reader& reader, Generation& generation, const Generation& usual);

// Lists the settings that no reader used and that are not known to be harmless.
// `harmless` has the framework's own: names, and prefixes that end in * .
void list_leftovers(Reader& reader, std::string_view harmless);

}  // namespace willfit
