#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/pattern.h"
#include "base/text.h"
#include "engines/ggml_placement.h"
#include "frameworks/llama_cpp/llama_cpp.h"

namespace willfit {
namespace {

constexpr int64_t all_layers = 1 << 30;

// "CUDA1" as an index among the job's cards.
size_t card_named(const std::string& name, const Named& setting, size_t cards) {
  const auto index = parse_number(name.substr(std::min(name.find_first_of("0123456789"), name.size())));
  if (!index || *index >= static_cast<double>(cards)) {
    throw BadInput(text("{} names the device '{}', and the cards are CUDA0 to CUDA{}", setting.name, name, cards - 1),
                   setting.where);
  }
  return static_cast<size_t>(*index);
}

std::vector<size_t> read_devices(Reader& reader) {
  Settings& settings = reader.settings;
  std::vector<size_t> all(reader.out.cards.size());
  std::iota(all.begin(), all.end(), 0);
  auto indices = read_device_list(reader, find_option(reader, {"device dev", "LLAMA_ARG_DEVICE"})).value_or(all);
  const Named mode = find_option(reader, {"split_mode sm", "LLAMA_ARG_SPLIT_MODE"});
  const std::string split_mode = settings.loose_choice(mode.name, "none layer row tensor 0 1 2");
  const Named main = find_option(reader, {"main_gpu mg", "LLAMA_ARG_MAIN_GPU"});
  if (indices.size() > 1 && has_word("row tensor 2", split_mode)) {
    throw NotModelled("splitting each tensor over the cards is not modelled yet, only splitting by layer", mode.where);
  }
  if (indices.empty() || !has_word("none 0", split_mode)) return indices;
  return {indices[settings.count(main.name, 0, std::ssize(indices) - 1).value_or(0)]};
}

std::vector<double> read_numbers(Reader& reader, const Named& setting) {
  std::vector<double> numbers;
  for (const std::string& item : split(reader.settings.spelling(setting.name), ",/[]")) {
    const double number = parse_number(item).value_or(-1);
    if (number < 0 || number > 1e9) {
      throw BadInput(text("{} must be numbers, one for each card, not '{}'", setting.name, item), setting.where);
    }
    numbers.push_back(number);
  }
  return numbers;
}

void move_matching(const std::string& rule, const Named& setting, GgmlJob& job) {
  const size_t equals = rule.rfind('=');
  if (equals == std::string::npos) {
    throw BadInput(text("{} must be PATTERN=DEVICE, not '{}'", setting.name, rule), setting.where);
  }
  const std::string device = rule.substr(equals + 1);
  const Backend backend = lower(device) == "cpu" || device.ends_with("_Host")
                              ? on_host
                              : static_cast<Backend>(card_named(device, setting, job.card_indices.size()));
  try {
    const Pattern pattern(".*(?:" + rule.substr(0, equals) + ")");
    for (size_t i = 0; i <= job.model.layers.size(); ++i) {
      for (const GgufTensor& tensor : (i < job.model.layers.size() ? job.model.layers[i] : job.model.head).tensors) {
        if (pattern.matches_start(tensor.name)) job.placement.moved.emplace(tensor.name, backend);
      }
    }
  } catch (const BadInput& error) {
    throw BadInput(text("{}: {}", setting.name, error.what()), setting.where);
  }
}

void read_moved_tensors(Reader& reader, const Command& command, GgmlJob& job) {
  Settings& settings = reader.settings;
  const Named overrides = find_option(reader, {"override_tensor ot", "LLAMA_ARG_OVERRIDE_TENSOR"});
  std::string rules;
  for (const Value::Entry& flag : command.flags) {  // it may be repeated, and the first rule for a tensor wins
    const auto* rule = flag.value.get<std::string>();
    const bool counts = settings.has(overrides.name) && overrides.where != "--set";
    if (counts && rule && has_word("override_tensor ot", flag.key)) rules += *rule + ",";
  }
  for (const std::string& rule : split(rules + settings.spelling(overrides.name), ",;")) {
    move_matching(rule, overrides, job);
  }
  const bool all = settings.flag(find_option(reader, {"cpu_moe cmoe", "LLAMA_ARG_CPU_MOE"}).name).value_or(false);
  const auto first =
      largest_count(reader, find_option(reader, {"n_cpu_moe ncmoe", "LLAMA_ARG_N_CPU_MOE"}), 0, all_layers);
  keep_experts_on_host(job.model, 0, all ? all_layers : first.value_or(0), job.placement);
}

// Nothing where it is left to the program.
std::optional<int64_t> read_layer_count(Reader& reader, LlamaProgram program, GgmlJob& job) {
  job.layers = find_option(reader, {"n_gpu_layers ngl gpu_layers", "LLAMA_ARG_N_GPU_LAYERS"});
  const std::string written = reader.settings.spelling(job.layers.name);
  if (written == "all") return all_layers;
  const auto count = written == "auto" ? std::nullopt : largest_count(reader, job.layers, -2, all_layers);
  if (program == LlamaProgram::python || program == LlamaProgram::python_server) {
    return count.value_or(0) < 0 ? all_layers : count.value_or(0);
  }
  if (count.value_or(-1) == -1) return program == LlamaProgram::bench ? std::optional<int64_t>(99) : std::nullopt;
  return count == -2 ? all_layers : count;
}

std::vector<int64_t> read_budgets(Reader& reader, const std::vector<size_t>& indices) {
  std::vector<double> margins = read_numbers(reader, find_option(reader, {"fit_target fitt", "LLAMA_ARG_FIT_TARGET"}));
  margins.resize(std::max(margins.size(), indices.size()), margins.size() == 1 ? margins.front() : 1024);
  std::vector<int64_t> budgets;
  budgets.reserve(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    budgets.push_back(free_for_buffers(reader.out.cards[indices[i]]) - static_cast<int64_t>(margins[i]) * MiB);
  }
  return budgets;
}

void fit(Reader& reader, const std::vector<int64_t>& budgets, int64_t least_context, bool chooses_layers,
         GgmlJob& job) {
  if (!reader.settings.has(job.context.name)) {
    const int64_t trained = job.run.context *= job.run.streams();
    job.run.context = fit_context(job.model, job.run, job.placement, budgets, least_context * job.run.streams());
    if (job.run.context < trained) {
      reader.report({.code = "context-fitted",
                     .settings = {job.context},
                     .message = text("With no -c, llama.cpp cuts the context from {} to about {} tokens, to what the "
                                     "free memory holds.",
                                     with_commas(trained), with_commas(job.run.context)),
                     .fix = "Give -c to choose it yourself."});
    }
    if (job.run.context > least_context * job.run.streams()) job.budgets = budgets;
  }
  if (!chooses_layers) return;
  job.budgets = budgets;
  if (!is_within(load_model(job.model, job.run, job.placement), budgets)) {
    job.placement = fit_layers(job.model, job.run, budgets, true);
  }
}

}  // namespace

std::optional<std::vector<size_t>> read_device_list(Reader& reader, const Named& setting) {
  const std::string list = reader.settings.spelling(setting.name);
  if (list.empty() || list == "auto") return std::nullopt;
  std::vector<size_t> indices;
  for (const std::string& name : split(list == "none" ? "" : list, ",/")) {
    indices.push_back(card_named(name, setting, reader.out.cards.size()));
  }
  return indices;
}

void place_llama_cpp(Reader& reader, const Command& command, LlamaProgram program, const LlamaCppHabits& habits,
                     GgmlJob& job) {
  Settings& settings = reader.settings;
  job.card_indices = read_devices(reader);
  std::vector<double> shares = read_numbers(reader, find_option(reader, {"tensor_split ts", "LLAMA_ARG_TENSOR_SPLIT"}));
  shares.resize(job.card_indices.size());
  const bool has_shares = shares.size() > 1 && std::ranges::max(shares) > 0;
  for (size_t i = 0; i < shares.size() && !has_shares; ++i) {
    shares[i] = static_cast<double>(free_for_buffers(reader.out.cards[job.card_indices[i]]));
  }
  const auto layers = read_layer_count(reader, program, job);
  job.placement = place_layers(job.model, job.run.code, layers.value_or(habits.offloads_all ? all_layers : 0), shares);
  read_moved_tensors(reader, command, job);
  const bool can_draft = program == LlamaProgram::server || program == LlamaProgram::chat;
  const auto draft = can_draft ? read_llama_draft(reader, habits, shares, job) : nullptr;
  if (habits.drafts_in_one_context) job.run.draft = draft;

  const Named wish = find_option(reader, {"fit", "LLAMA_ARG_FIT"});
  const bool is_wanted = !has_word("off no 0", settings.loose_choice(wish.name, "on off true no 1 0"));
  const auto budgets = read_budgets(reader, job.card_indices);
  const auto least = settings.count(find_option(reader, {"fit_ctx fitc", "LLAMA_ARG_FIT_CTX"}).name, 1, 1 << 24);
  if (!habits.fits_itself && settings.has(wish.name)) {
    reader.refuse(wish, "This build of llama.cpp has no --fit.", "Remove it, or update llama.cpp.");
  }
  const bool can_fit =
      program == LlamaProgram::server || program == LlamaProgram::chat || program == LlamaProgram::tool;
  if (habits.fits_itself && is_wanted && can_fit) {
    fit(reader, budgets, least.value_or(4096), !layers && !has_shares && job.placement.moved.empty(), job);
  }
  job.run.draft = draft;
}

}  // namespace willfit
