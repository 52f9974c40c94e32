#include "settings/launcher.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// The flags that take no value, for all three launchers.
constexpr std::string_view switches =
    "bind_cores_to_rank cpu debug dynamo_use_dynamic dynamo_use_fullgraph elastic_training enable_cpu_affinity "
    "force_multi m module multi_gpu no_local_rank no_python no_ssh no_ssh_check q quiet run_path same_network save_pid "
    "standalone tpu use_deepspeed use_env use_fsdp use_megatron_lm use_parallelism_config";

constexpr std::string_view deepspeed_flags =
    "deepspeed_config_file gradient_accumulation_steps gradient_clipping offload_optimizer_device offload_param_device "
    "zero3_init_flag zero3_save_16bit_model zero_stage";

// The launcher's name, and the number of words that spell it.
std::pair<std::string, size_t> find_launcher(std::span<const std::string> words) {
  const auto word = [&](size_t index) { return index < words.size() ? words[index] : std::string(); };
  const std::string program = word(0).substr(word(0).find_last_of("/\\") + 1);
  if (has_word("torchrun deepspeed", program)) return {program, 1};
  if (program == "tune" && word(1) == "run") return {program, 2};
  if (program == "accelerate-launch") return {"accelerate", 1};
  if (program == "accelerate" && word(1) == "launch") return {program, 2};
  if (!program.starts_with("python")) return {};
  const size_t at = word(1) == "-u" ? 2 : 1;
  if (word(at) != "-m") return {};
  if (has_word("torch.distributed.run torch.distributed.launch", word(at + 1))) return {"torchrun", at + 2};
  if (word(at + 1) == "accelerate.commands.launch") return {"accelerate", at + 2};
  return {};
}

}  // namespace

std::string accelerate_key(const std::string& flag) {
  if (flag.starts_with("fsdp_")) return "accelerate.fsdp_config." + flag;
  return (has_word(deepspeed_flags, flag) ? "accelerate.deepspeed_config." : "accelerate.") + flag;
}

int64_t read_launcher(std::span<const std::string> words, Command& command) {
  auto [launcher, next] = find_launcher(words);
  if (launcher.empty()) return 0;
  const bool is_tune = launcher == "tune";  // it takes torchrun's flags, and then a recipe
  command.launcher = is_tune ? "torchrun" : launcher;
  command.program = {is_tune ? "tune" : "python"};
  while (next < words.size() && words[next].starts_with('-')) {
    const std::string& word = words[next++];
    const size_t equals = word.find('=');
    std::string name = word.substr(0, equals).erase(0, word.find_first_not_of('-'));
    std::ranges::replace(name, '-', '_');
    Value value = true;
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (!has_word(switches, name)) {
      if (next == words.size()) throw BadInput(text("{} of {} needs a value", word, launcher), "the command");
      value = words[next++];
    }
    if (name == "no_python") command.program.clear();
    if (has_word("m module", name)) {
      command.program.emplace_back("-m");
    } else {
      command.launcher_flags.push_back({launcher == "accelerate" ? accelerate_key(name) : "launcher." + name, value});
    }
  }
  if (next == words.size()) throw BadInput(text("{} is given no script to start", launcher), "the command");
  return static_cast<int64_t>(next);
}

}  // namespace willfit
