#include "frameworks/slips.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "settings/flaws.h"

namespace willfit {
namespace {

struct Vocabulary {
  std::string_view frameworks;
  std::string_view names;
};

// Besides those of Reading::Names.
constexpr std::array vocabularies{
    Vocabulary{"trainer trl unsloth vlm-r1 axolotl llamafactory",
               "attn_implementation deepspeed gradient_accumulation_steps gradient_checkpointing load_in_4bit "
               "load_in_8bit lora_modules_to_save lora_target_modules max_length per_device_eval_batch_size "
               "per_device_train_batch_size use_liger_kernel"},
    Vocabulary{"trainer", "block_size"},
    Vocabulary{"trl unsloth vlm-r1", "max_completion_length max_prompt_length num_generations packing use_peft"},
    Vocabulary{"axolotl", "adapter flash_attention lora_target_linear pad_to_sequence_len sample_packing"},
    Vocabulary{"llamafactory", "finetuning_type lora_rank quantization_bit"},
    Vocabulary{"ms-swift",
               "context_parallel_size deepspeed expert_model_parallel_size lora_rank modules_to_save "
               "optimizer_cpu_offload packing padding_free pipeline_model_parallel_size sequence_parallel_size "
               "sleep_level target_modules tensor_model_parallel_size torch_dtype tuner_type use_liger_kernel"},
    Vocabulary{"vllm",
               "enforce_eager gpu_memory_utilization kv_cache_dtype max_model_len max_num_batched_tokens max_num_seqs "
               "pipeline_parallel_size tensor_parallel_size"},
    Vocabulary{"sglang",
               "chunked_prefill_size context_length disable_cuda_graph kv_cache_dtype max_running_requests "
               "max_total_tokens mem_fraction_static"},
    Vocabulary{"megatron-lm",
               "context_parallel_size pipeline_model_parallel_size recompute_granularity sequence_parallel "
               "tensor_model_parallel_size use_distributed_optimizer"},
    Vocabulary{"nemo",
               "model.context_parallel_size model.pipeline_model_parallel_size model.sequence_parallel "
               "model.tensor_model_parallel_size"},
    Vocabulary{"llama.cpp", "cache_type_k cache_type_v ctx_size flash_attn n_gpu_layers ubatch_size"},
    Vocabulary{"ollama", "num_batch num_ctx num_gpu"},
};

// A slip adds, drops or changes a letter, or swaps two.
bool is_within_slips(std::string_view a, std::string_view b, int slips) {
  const size_t shared = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(shared);
  b.remove_prefix(shared);
  if (a.empty() || b.empty()) return std::cmp_less_equal(a.size() + b.size(), slips);
  if (slips == 0) return false;
  const auto after = [&](size_t in_a, size_t in_b) {
    return is_within_slips(a.substr(in_a), b.substr(in_b), slips - 1);
  };
  const bool are_swapped = a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0];
  return after(1, 1) || after(1, 0) || after(0, 1) || (are_swapped && after(2, 2));
}

// The longer a name, the less likely it is that one a few letters away is a setting in its own right.
int slips_allowed(std::string_view name) {
  const size_t letters = name.substr(name.rfind('.') + 1).size();
  if (letters < 6) return 0;
  if (letters < 12) return 1;
  return letters < 22 ? 2 : 3;
}

std::string nearest_name(const std::string& written, const std::vector<std::string>& names) {
  if (std::ranges::count(names, written) > 0) return {};
  const std::string plain = lower(written);
  for (int slips = 0; slips <= 3; ++slips) {
    for (const std::string& name : names) {
      if (slips <= slips_allowed(name) && is_within_slips(plain, lower(name), slips)) return name;
    }
  }
  return {};
}

void report_misspelt(Reader& reader, const std::vector<Settings::Setting>& leftovers) {
  const std::vector<std::string> names = memory_settings(reader);
  for (const Settings::Setting& setting : leftovers) {
    const std::string name = nearest_name(setting.name, names);
    if (name.empty()) continue;
    reader.report({.code = "misspelt-setting",
                   .severity = Severity::warning,
                   .settings = {setting},
                   .message = text("{} is no known setting, and was not counted.", setting.name),
                   .fix = text("Did you mean {}?", name)});
  }
}

bool is_in_file(const Settings::Setting& setting, const std::string& file) {
  return setting.where.starts_with(file + ":");
}

// OmegaConf refuses a repeated key. PyYAML and Python's json keep the last value.
bool is_read_by_omegaconf(const Reader& reader, const std::string& file) {
  const std::string& framework = reader.out.framework;
  const bool uses_it =
      framework == "nemo" || (framework == "llamafactory" && reader.version(framework) >= Version{0, 9, 4});
  if (!uses_it || !(file.ends_with(".yaml") || file.ends_with(".yml"))) return false;
  return std::ranges::any_of(reader.settings.all(), [&](const Settings::Setting& setting) {
    return is_in_file(setting, file) && !setting.name.starts_with("accelerate.");
  });
}

void report_repeat(Reader& reader, const Flaws::Repeat& repeat) {
  const bool is_refused = is_read_by_omegaconf(reader, repeat.file);
  const Severity if_accepted = repeat.is_same ? Severity::note : Severity::warning;
  reader.report({.code = "repeated-key",
                 .severity = is_refused ? Severity::error : if_accepted,
                 .settings = {{repeat.key, text("{}:{}", repeat.file, repeat.line)}},
                 .message = text("{} is also set on line {}. {}", repeat.key, repeat.first_line,
                                 is_refused ? "The job's OmegaConf stops at a repeated key. Here the last one counts."
                                            : "The last one counts."),
                 .fix = "Remove one of them."});
}

// An empty block before an unknown key may have held that key, and any number of those after it.
void refuse_flattened(const Reader& reader, const std::string& file, const std::vector<Settings::Setting>& leftovers) {
  const std::vector<Settings::Setting>& all = reader.settings.all();
  for (size_t i = 0; i + 1 < all.size(); ++i) {
    const Settings::Setting& block = all[i];
    const Settings::Setting& next = all[i + 1];
    const bool is_block = block.name.ends_with("_kwargs") || block.name.ends_with("_config");
    if (!is_block || !block.value.is_null() || !is_in_file(block, file) || !is_in_file(next, file)) continue;
    if (std::ranges::count(leftovers, next.name, &Settings::Setting::name) == 0) continue;
    throw BadInput(text("pasting seems to have lost the indentation, so it is not clear whether {} and the lines after "
                        "it belong under {}. Indent those that do, or remove the empty {}",
                        next.name, block.name, block.name),
                   next.where);
  }
}

}  // namespace

std::string misspellings_of(const std::vector<std::string>& lacking, const Settings& settings) {
  std::string sentences;
  for (const Settings::Setting& setting : settings.unused()) {
    for (const std::string& name : lacking) {
      const int slips = std::max(slips_allowed(name), 1);  // its absence makes a slip likelier
      if (setting.name == name || !is_within_slips(lower(setting.name), lower(name), slips)) continue;
      sentences += text("{} ({}) is no known setting. Did you mean {}?\n", setting.name, setting.where, name);
    }
  }
  return sentences;
}

std::vector<std::string> memory_settings(const Reader& reader) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (const Vocabulary& vocabulary : vocabularies) {
    if (!has_word(vocabulary.frameworks, reader.out.framework)) continue;
    for (const std::string& name : split(vocabulary.names, " ")) add(reader.settings.named(name).name);
  }
  const Reading::Names& own = reader.out.names;
  for (const Named* setting : {&own.accumulation, &own.attention, &own.batch_size, &own.checkpointing, &own.image_cap,
                               &own.length, &own.optimizer, &own.quantization, &own.utilization, &own.workers}) {
    add(setting->name);
  }
  return names;
}

void report_slips(Reader& reader, const std::vector<Settings::Setting>& leftovers) {
  const Flaws flaws = reader.sources.flaws();
  std::vector<std::string> repaired;
  for (const Flaws::Repair& repair : flaws.repairs) {
    if (repair.was_rendered) refuse_flattened(reader, repair.file, leftovers);
    repaired.push_back(
        text("{} was read with repairs that it needs before it can run: {}.", repair.file, repair.changes));
  }
  reader.out.assumptions.insert(reader.out.assumptions.begin(), repaired.begin(), repaired.end());
  for (const Flaws::Repeat& repeat : flaws.repeats) report_repeat(reader, repeat);
  report_misspelt(reader, leftovers);
}

}  // namespace willfit
