// VLM-R1's fork of GRPOTrainer (src/open_r1/grpo_jsonl.py and trainer/grpo_trainer.py). The installed TRL gives it
// only the defaults of its settings.
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/trl/grpo.h"

namespace willfit {
namespace {

void ignore_if_set(Reader& reader, std::string_view key, std::string reason, std::string fix) {
  if (reader.settings.is_on(key)) reader.ignore(reader.settings.named(key), std::move(reason), std::move(fix));
  reader.settings.remove(key);
}

void read(Reader& reader, const Command& /*command*/) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  reader.read_model("model_name_or_path");
  ignore_if_set(reader, "max_prompt_length", "VLM-R1 discards max_prompt_length, so nothing cuts a prompt.",
                "Limit the images with max_pixels.");
  ignore_if_set(reader, "use_vllm", "VLM-R1 always generates with transformers.", "Remove use_vllm.");
  ignore_if_set(reader, "ds3_gather_for_generation", "VLM-R1 always gathers the model to generate.", "Remove it.");
  for (const char* key : {"load_in_4bit", "load_in_8bit"}) {
    ignore_if_set(reader, key, "VLM-R1 loads its model in bfloat16, and never quantises it.", "Remove it.");
  }
  for (const char* key : {"torch_dtype", "dtype", "lora_target_modules"}) settings.remove(key);

  TrainerHabits trainer = trl_habits(reader.out.stack, job.architecture.type).trainer;
  trainer.dtype = "bfloat16";
  trainer.lora.all_linear = trainer.lora.skips_vision = true;
  read_model_flags(reader, trainer);
  read_training_arguments(reader, trainer, false);
  read_cuda_setup(reader, trainer);
  job.freezes_vision = settings.flag("freeze_vision_modules").value_or(false);
  if (job.checkpointing == Checkpointing::reentrant) job.inputs_require_grad = true;

  GrpoHabits habits{.batching = GrpoHabits::Batching::completions,
                    .beta = grpo_habits(reader.out.stack).beta,
                    .prompt = std::nullopt,
                    .reference_even_without_beta = false};
  habits.grpo.logits_cover_prompt = true;
  read_grpo_trainer(reader, habits);
  reader.assume("The script is VLM-R1's since February 2025, where the batch size counts completions.");
}

bool recognises(const Command& /*command*/, std::string_view script, const Settings& settings) {
  return has_word("grpo_jsonl.py grpo_rec.py", script) || settings.has("data_file_paths");
}

}  // namespace

const Framework vlm_r1{
    .name = "vlm-r1",
    .harmless =
        "arrow_cache_dir data_file_paths epsilon epsilon_high image_folders image_root is_reward_* max_anyres_num "
        "reward_funcs reward_method task_type temperature val_split_ratio",
    .recognises = recognises,
    .read = read};

}  // namespace willfit
