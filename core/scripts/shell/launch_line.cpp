#include "scripts/shell/launch_line.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr std::string_view job_programs =
    "accelerate-launch deepspeed llama-bench llama-cli llama-server lm-eval lm_eval lmf sglang torchrun tune";

std::string name_of(const Word& word) { return word.text.substr(word.text.find_last_of("/\\") + 1); }

std::string word_at(const std::vector<Word>& words, size_t index) {
  return index < words.size() ? words[index].text : "";
}

int rank_of_python(const std::vector<Word>& words) {
  const auto script = std::ranges::find_if(words, [](const Word& word) { return word.text.ends_with(".py"); });
  const bool is_module = word_at(words, 1) == "-m" || word_at(words, 2) == "-m";
  if (!is_module && script == words.end()) return word_at(words, 1) == "-" || words.size() == 1 ? 1 : 0;
  const auto parts =
      split(lower(is_module ? word_at(words, word_at(words, 1) == "-m" ? 2 : 3) : name_of(*script)), "_-.");
  const auto names = [&](std::string_view hints) {
    return std::ranges::any_of(parts, [&](const std::string& part) { return has_word(hints, part); });
  };
  if (is_module && names("pip venv ipykernel http pytest spacy nltk wandb tensorboard preprocess")) return 0;
  if (is_module && names("distributed accelerate vllm sglang ppo")) return 4;
  if (names("merge convert download prepare preprocess export eval evaluate")) return 1;
  const auto is_trainers = [](const Word& word) { return word.text.starts_with("--per_device_train_batch_size"); };
  return names("train pretrain pretraining finetune sft dpo grpo") || std::ranges::any_of(words, is_trainers) ? 4 : 2;
}

}  // namespace

std::string program_of(const std::vector<Word>& words) { return words.empty() ? "" : name_of(words.front()); }

int rank_of(const std::vector<Word>& words) {
  if (words.empty()) return 0;
  const std::string program = name_of(words.front());
  const std::string verb = word_at(words, 1);
  if (has_word("-h --help --version", verb)) return 0;
  if (program.starts_with("python") || program.ends_with(".py")) return rank_of_python(words);
  if (program == "nemo") return verb == "llm" ? 4 : 0;
  if (has_word("swift megatron", program)) return has_word("sft pt rlhf", verb) ? 4 : 1;
  if (program == "accelerate") return verb == "launch" ? 4 : 0;
  if (has_word("trl axolotl llamafactory-cli", program)) {
    if (has_word("env fetch preprocess version webui", verb)) return 0;
    return has_word("vllm-serve merge-lora export chat inference", verb) ? 1 : 4;
  }
  if (program == "vllm" || program == "ollama") return has_word("serve run", verb) ? 2 + (words.size() > 2) : 0;
  return has_word(job_programs, program) && verb != "download" ? 4 : 0;
}

const Launch* choose_launch(const std::vector<Launch>& launches, Surroundings& surroundings) {
  if (launches.empty()) return nullptr;
  const auto rank = [](const Launch& launch) { return rank_of(launch.words); };
  const Launch& chosen = *std::ranges::max_element(launches, {}, rank);
  const std::string& where = chosen.words.front().provenance.where;
  if (const auto alike = std::ranges::count(launches, rank(chosen), rank); alike > 1) {
    surroundings.assume(text("The script starts {} jobs. This is the first, at {}.", alike, where));
  }
  return &chosen;
}

Command command_of(const Launch& launch, Surroundings& surroundings) {
  std::vector<Word> words = launch.variables;
  for (const Word& word : launch.words) {
    const bool follows_value = words.size() > launch.variables.size() + 1 && !words.back().text.starts_with('-');
    const bool is_a_variable =
        !word.provenance.known && word.text.starts_with('$') && word.text.find('/') == std::string::npos;
    if (is_a_variable && follows_value) {
      surroundings.assume(text("{} at {} adds no flags.", word.text, word.provenance.where));
    } else {
      words.push_back(word);
    }
  }
  std::vector<std::string> spelt(words.size());
  std::ranges::transform(words, spelt.begin(), &Word::text);
  try {
    Command command = parse_command(spelt);
    command.in_script = std::move(words);
    return command;
  } catch (const BadInput& error) {
    throw BadInput(error.what(), launch.words.front().provenance.where);
  }
}

std::vector<Requirement> installs_of(const std::vector<Word>& words) {
  const auto verb = std::ranges::find(words, "install", &Word::text);
  if (verb == words.end() || verb == words.begin() || !name_of(*(verb - 1)).starts_with("pip")) return {};
  std::vector<Requirement> found;
  for (auto word = verb + 1; word != words.end(); ++word) {
    const bool is_pin = word->text.find_first_of("=<>@") != std::string::npos || word->text.starts_with("git+");
    if (word->provenance.known && is_pin && !word->text.starts_with('-'))
      found.push_back({word->text, word->provenance.where});
  }
  return found;
}

}  // namespace willfit
