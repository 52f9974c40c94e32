// A script that runs Trainer. Where the script is not here, its flags are read, and what it does in code is assumed.
#include <algorithm>

#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/trainer/trainer.h"

namespace willfit {
namespace {

void read_upcast(Reader& reader, const TrainerHabits& habits) {
  const std::string key = "prepare_model_for_kbit_training";
  const auto given = reader.settings.flag(key);
  Loading& loading = reader.job.loading;
  if (!loading.quantization || !given.value_or(loading.place == Loading::Place::card)) return;
  loading.upcast = Upcast::all_unquantized;
  loading.empties_cache_after_upcast = habits.upcast_empties_cache;
  if (!given) reader.assume(text("The script calls PEFT's {0}. If it does not, add --set {0}=false.", key));
}

// transformers' run_clm.py computes accuracy, from logits that it first reduces to token ids.
void read_metrics(Reader& reader, bool is_run_clm) {
  Settings& settings = reader.settings;
  settings.skip("compute_metrics");
  settings.skip("preprocess_logits_for_metrics");
  if (!reader.job.evaluation) return;
  const auto computes = settings.flag("compute_metrics");
  const bool reduces = settings.flag("preprocess_logits_for_metrics").value_or(is_run_clm);
  const auto rows = settings.count("max_eval_samples", 1, INT32_MAX);
  const auto steps = settings.count("eval_accumulation_steps", 1, INT32_MAX);
  const bool per_batch = settings.flag("batch_eval_metrics").value_or(false);
  if (settings.flag("prediction_loss_only").value_or(false)) return;
  if (!computes.value_or(is_run_clm)) {
    if (!computes) {
      reader.assume(
          "Evaluation keeps only the loss. If the script has compute_metrics, add --set compute_metrics=true.");
    }
    return;
  }

  Evaluation& evaluation = *reader.job.evaluation;
  evaluation.keeps = reduces ? Evaluation::Keeps::token_ids : Evaluation::Keeps::logits;
  if (per_batch) return;
  if (rows || steps) {
    evaluation.batches_kept =
        std::min(rows ? ceil_div(*rows, evaluation.batch_size) : INT32_MAX, steps.value_or(INT32_MAX));
  } else if (!reduces) {
    reader.need("max_eval_samples", "ROWS");
  }
}

void read(Reader& reader, const Command& command) {
  const std::string script = script_of(command);
  Settings& settings = reader.settings;
  reader.read_model("model_name_or_path model_name model_id model_path config_name");
  reader.job.loading.from_checkpoint = settings.has("model_name_or_path") || !settings.has("config_name");
  settings.skip("config_name");
  TrainerHabits habits = trainer_habits(reader.out.stack, reader.job.architecture.type);
  habits.packs_as_dtype = true;
  read_model_flags(reader, habits);
  read_training_arguments(reader, habits, command.entry.empty());
  read_cuda_setup(reader, habits);
  read_upcast(reader, habits);
  read_script_steps(reader, script == "run_clm.py");

  const Named length = settings.named(
      script == "run_clm.py" ? "block_size"
                             : "max_length block_size max_seq_length model_max_length max_seq_len seq_length");
  Rows& rows = reader.job.rows;
  rows.fill_cap = settings.flag("packing").value_or(length.name == "block_size");
  rows.may_differ = !rows.fill_cap;
  read_row_length(reader, length, settings.count(length.name, 1, most_tokens));
  if (script != "run_clm.py" && command.entry.empty()) {
    reader.assume(
        text("{} loads a causal language model as its flags say and runs Trainer on it. Its code was not read.",
             script.empty() ? "The script" : script));
  }
}

bool recognises(const Command& command, std::string_view script, const Settings& /*settings*/) {
  if (command.loader.starts_with("Fast")) return false;
  return command.entry.empty() ? !script.empty() : command.entry == "Trainer";
}

}  // namespace

void read_script_steps(Reader& reader, bool is_run_clm) {
  const Named merging = reader.settings.named("merge_and_unload merge_adapters merge_lora");
  reader.job.merges_adapters = reader.settings.flag(merging.name).value_or(false) && reader.job.lora;
  read_metrics(reader, is_run_clm);
}

const Framework trainer_script{.name = "trainer", .recognises = recognises, .read = read};

}  // namespace willfit
