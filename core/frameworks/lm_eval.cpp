// From lm_eval/models/vllm_causallms.py in 0.4.13.
#include "frameworks/lm_eval.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"

namespace willfit {
namespace {

constexpr std::string_view model_args_names = "model_args a";
// Flags and keywords that the harness keeps for itself.
constexpr std::string_view harness_settings =
    "a add_bos_token apply_chat_template b batch_size c cache_requests check_integrity confirm_run_unsafe_code "
    "data_parallel_size device enable_thinking f fewshot_as_multiturn gen_kwargs include_path L limit log_samples M m "
    "max_gen_toks metadata model_args num_fewshot o output_path predict_only prefix_token_id s samples show_config "
    "system_instruction t tasks think_end_token truncation_side use_cache v verbosity w write_out";
// A task with one of these in its name only generates. Any other is taken to score its prompts.
constexpr std::string_view generating_tasks =
    "aime24 aime25 bbh cot drop generative gsm8k humaneval ifeval math mbpp mgsm nq ruler triviaqa";

// At the commas outside brackets.
std::vector<std::string> split_arguments(const std::string& written) {
  std::vector<std::string> pieces(1);
  int depth = 0;
  for (const char letter : written) {
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
    letter == ',' && depth <= 0 ? pieces.emplace_back() : pieces.back() += letter;
  }
  std::erase_if(pieces, [](const std::string& piece) { return trim(piece).empty(); });
  return pieces;
}

Value::Entry model_args_flag(const Command& command) {
  Value::Entry flag{"model_args", ""};
  for (const Value::Entry& given : command.flags) {
    if (!has_word(model_args_names, given.key)) continue;
    const auto* several = given.value.get<Value::List>();
    std::string written;
    for (const Value& piece : several ? *several : Value::List{given.value}) {
      if (piece.get<std::string>()) written += (written.empty() ? "" : ",") + *piece.get<std::string>();
    }
    flag = {given.key, written};
  }
  return flag;
}

void add_model_args(const Command& command, Settings& settings, Sources& sources) {
  const Value::Entry flag = model_args_flag(command);
  const std::string& written = *flag.value.get<std::string>();
  const std::string where = settings.named(flag.key).where;
  if (trim(written).starts_with('{')) {
    throw NotModelled("--model_args is not read as JSON. Write it as key=value,key=value", where);
  }
  for (const std::string& piece : split_arguments(written)) {
    const size_t equals = piece.find('=');
    if (equals == std::string::npos) throw BadInput(text("'{}' in --model_args must be key=value", piece), where);
    const std::string key(trim(std::string_view(piece).substr(0, equals)));
    std::string value(trim(std::string_view(piece).substr(equals + 1)));
    if (value.size() > 1 && value.find_first_of("'\"") == 0) value = value.substr(1, value.size() - 2);
    if (lower(value) != "none")
      settings.add(key, value.starts_with('{') ? sources.parse_json(value, where) : value, where);
  }
}

bool only_generates(Settings& settings) {
  const auto tasks = split(join(settings.words(settings.named("tasks t").name), ","), ",");
  return !tasks.empty() && std::ranges::all_of(tasks, [](const std::string& task) {
    return task.starts_with("mmlu_pro") || std::ranges::any_of(split(task, "_"), [&](const std::string& word) {
             return has_word(generating_tasks, word) && (word != "bbh" || !task.starts_with("leaderboard"));
           });
  });
}

}  // namespace

bool is_lm_eval(const Command& command) {
  if (command.program.empty()) return false;
  return has_word("lm_eval lm-eval", file_name(command.program.front())) || script_of(command) == "lm_eval";
}

void unpack_lm_eval(Command& command, Settings& settings, Surroundings& surroundings) {
  const Named backend = settings.named("model m M");
  const std::string kind = settings.word(backend.name).value_or("hf");
  if (!has_word("vllm vllm-vlm", kind)) {
    throw NotModelled(text("lm_eval's '{}' backend is not modelled yet, only --model vllm", kind), backend.where);
  }
  settings.remove(backend.name);
  add_model_args(command, settings, surroundings.sources);
  command.entry = "LLM";
  settings.translate("model", "pretrained");
  if (settings.has("max_length")) settings.translate("max_model_len", "max_length");
  if (!settings.has("max_num_seqs") && settings.has("max_batch_size"))
    settings.translate("max_num_seqs", "max_batch_size");
  if (settings.has("lora_local_path")) settings.add("enable_lora", true, settings.named("lora_local_path").where);
  settings.skip("lora_local_path");
  if (settings.count("data_parallel_size", 1, 1 << 16).value_or(1) > 1) {
    surroundings.assume("Each of lm_eval's replicas is an engine of its own, and this is one of them.");
  }
  settings.remove("data_parallel_size");
  if (!only_generates(settings)) {
    settings.add("sampling_params.prompt_logprobs", 1, settings.named("tasks t").where);
    surroundings.assume(
        "A task scores its prompts, so lm_eval asks for prompt_logprobs. Give their length with "
        "--longest-row; if all tasks generate, add --set sampling_params.prompt_logprobs=null.");
  }
  for (const std::string& key : split(harness_settings, " ")) settings.skip(key);
}

Value::Entry changed_model_args(const Command& command, const Value::Map& changes) {
  const Value::Entry flag = model_args_flag(command);
  std::vector<std::string> pieces = split_arguments(*flag.value.get<std::string>());
  for (const Value::Entry& change : changes) {
    if (change.key.find('.') != std::string::npos) continue;
    const auto old = std::ranges::find_if(
        pieces, [&](const std::string& piece) { return trim(piece).starts_with(change.key + "="); });
    const auto* word = change.value.get<std::string>();
    const std::string piece = text("{}={}", change.key, word ? *word : change.value.quoted());
    if (change.value.is_null()) {
      if (old != pieces.end()) pieces.erase(old);
    } else {
      (old == pieces.end() ? pieces.emplace_back() : *old) = piece;
    }
  }
  return {flag.key, join(pieces, ",")};
}

}  // namespace willfit
