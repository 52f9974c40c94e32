#include "frameworks/ranks.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "settings/launcher.h"

namespace willfit {
namespace {

constexpr int64_t most_ranks = 1 << 20;

// A list such as "0,1", which YAML may also have read as a number or a list.
std::vector<Gpu> pick(const std::vector<Gpu>& cards, std::string_view ids, const Named& setting, Reader& reader) {
  std::vector<Gpu> picked;
  for (const std::string& id : split(ids, ",[]")) {
    const double index = parse_number(id).value_or(0);  // a UUID says nothing of which card it is
    if (index < 0) break;
    picked.push_back(index < static_cast<double>(cards.size()) ? cards[static_cast<size_t>(index)] : cards.front());
  }
  const auto differs = [&](const Gpu& card) { return card.name != cards.front().name; };
  if (std::ranges::any_of(cards, differs) && reader.variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID") {
    reader.assume(
        text("{} counts the cards in the order of nvidia-smi and --gpus. CUDA puts the fastest first, unless "
             "CUDA_DEVICE_ORDER=PCI_BUS_ID.",
             setting.name));
  }
  if (picked.empty()) throw BadInput(setting.name + " hides every GPU", setting.where);
  if (picked.size() > cards.size()) {
    reader.assume(text("{} names {} cards, and there are only {}.", setting.name, picked.size(), cards.size()));
    picked.resize(cards.size());
  }
  return picked;
}

std::vector<Gpu> visible_cards(Reader& reader, const Hardware& hardware) {
  Settings& settings = reader.settings;
  // These launchers set the variable themselves.
  const Named list = settings.named("launcher.include launcher.i accelerate.gpu_ids");
  if (const std::string ids = settings.spelling(list.name); !ids.empty() && ids != "all") {
    const std::string first_node = ids.substr(0, ids.find('@'));
    const size_t colon = first_node.find(':');
    if (colon != std::string::npos || list.name == "accelerate.gpu_ids") {
      return pick(hardware.gpus, first_node.substr(colon + 1), list, reader);
    }
  }
  const std::string name = "CUDA_VISIBLE_DEVICES";
  const bool applies = hardware.is_this_machine || settings.has("env." + name);
  const auto visible = applies ? reader.variable(name) : std::nullopt;
  return visible ? pick(hardware.gpus, *visible, {name, settings.named("env." + name).where}, reader) : hardware.gpus;
}

void read_accelerate_config(Reader& reader, bool uses_accelerate, bool on_this_machine) {
  Settings& settings = reader.settings;
  // `trl` and `axolotl` pass these on.
  for (const std::string flag :
       {"num_processes", "num_machines", "gpu_ids", "mixed_precision", "use_deepspeed", "zero_stage"}) {
    if (!reader.out.framework.starts_with("llama") && settings.has(flag))
      settings.translate(accelerate_key(flag), flag);
  }
  const Named file = settings.named("accelerate.config_file accelerate_config");
  if (settings.has(file.name)) {
    if (!reader.include(file.name, "accelerate") && !settings.has("accelerate.distributed_type")) {
      reader.need("accelerate.distributed_type", "MULTI_GPU-FSDP-OR-DEEPSPEED");
    }
    return;
  }
  if (!uses_accelerate || !on_this_machine || settings.has("accelerate.distributed_type")) return;
  const std::string home =
      reader.variable("HF_HOME").value_or(reader.variable("HOME").value_or("") + "/.cache/huggingface");
  if (const auto usual = reader.sources.document(home + "/accelerate/default_config.yaml")) {
    settings.add_beneath("accelerate", *usual);
    reader.assume(text("Accelerate uses {}. For another, give --config_file.", usual->name));
  }
}

int64_t read_nodes(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const std::string key = settings
                              .named(
                                  "launcher.nnodes launcher.num_nodes accelerate.num_machines env.PET_NNODES "
                                  "env.NNODES cluster.nodes")
                              .name;
  if (key == "cluster.nodes" && has_word("torchrun accelerate", command.launcher) && !reader.request.nodes) {
    if (settings.count(key, 1, most_ranks) > 1) {
      reader.assume(text("{} is not told the number of nodes, so each node trains by itself.", command.launcher));
    }
    return 1;
  }
  // torchrun's elastic "1:4" starts with the fewest.
  if (const std::string written = settings.spelling(key); written.find(':') != std::string::npos) {
    settings.rewrite(key, written.substr(0, written.find(':')));
  }
  return reader.request.nodes.value_or(settings.count(key, 1, most_ranks).value_or(1));
}

// On each node.
int64_t read_processes(Reader& reader, const Command& command, int64_t nodes) {
  Settings& settings = reader.settings;
  const auto cards = std::ssize(reader.out.cards);
  const Named setting = settings.named(command.launcher == "cluster"
                                           ? "cluster.tasks_per_node"
                                           : "launcher.nproc_per_node launcher.nproc launcher.num_gpus "
                                             "accelerate.num_processes env.PET_NPROC_PER_NODE env.NPROC_PER_NODE");
  if (has_word("gpu auto", settings.spelling(setting.name))) return cards;
  const auto asked = settings.count(setting.name, 1, most_ranks);
  if (!asked) {
    const bool is_alone =
        command.launcher == "torchrun" || has_word("no false", lower(settings.spelling("accelerate.distributed_type")));
    return is_alone ? 1 : cards;
  }
  const int64_t count = setting.name.ends_with("num_processes") ? ceil_div(*asked, nodes) : *asked;
  if (count > cards) {
    reader.report(
        {.code = "too-many-ranks",
         .severity = Severity::error,
         .settings = {setting},
         .message = text(
             "{} starts {} processes on a node that has {} {} for them. The others stop at an invalid device ordinal.",
             setting.name, count, cards, cards == 1 ? "card" : "cards"),
         .fix = text("Set it to {}, or name all the cards with --gpus.",
                     setting.name.ends_with("num_processes") ? cards * nodes : cards)});
  }
  return std::min(count, cards);
}

// srun starts one launcher for each task, and each of those its own ranks.
void check_tasks(Reader& reader, const Command& command, int64_t cards) {
  const Named setting = reader.settings.named("cluster.tasks_per_node");
  const int64_t tasks = reader.settings.count(setting.name, 1, most_ranks).value_or(1);
  const int64_t ranks = tasks * reader.job.parallelism.ranks_on_node;
  if (command.launcher.empty() || command.launcher == "cluster" || ranks <= cards) return;
  reader.report({.code = "too-many-ranks",
                 .severity = Severity::error,
                 .settings = {{"--ntasks-per-node", setting.where}},
                 .message = text("srun starts {} {} times on each node, which makes {} processes for {} {}.",
                                 command.launcher, tasks, ranks, cards, cards == 1 ? "card" : "cards"),
                 .fix = "Set --ntasks-per-node to 1."});
}

}  // namespace

void read_ranks(Reader& reader, const Command& command, const Hardware& hardware, bool launches_itself) {
  Reading& out = reader.out;
  const bool uses_accelerate = command.launcher == "accelerate" || (launches_itself && out.framework == "trl");
  read_accelerate_config(reader, uses_accelerate, hardware.is_this_machine && reader.request.use_environment);
  out.cards = visible_cards(reader, hardware);
  reader.is_launched = launches_itself || !command.launcher.empty();

  Parallelism& parallelism = reader.job.parallelism;
  if (reader.is_launched) {
    const int64_t nodes = read_nodes(reader, command);
    parallelism.ranks_on_node = read_processes(reader, command, nodes);
    parallelism.ranks = checked_product(parallelism.ranks_on_node, nodes);
    check_tasks(reader, command, std::ssize(out.cards));
    // One process keeps all cards in sight, for a device map.
    if (parallelism.ranks > 1) out.cards.resize(parallelism.ranks_on_node);
  }
  const auto room = [](const Gpu& gpu) { return gpu.capacity - gpu.in_use; };
  out.gpu = parallelism.ranks > 1 ? std::ranges::min(out.cards, {}, room) : out.cards.front();
  if (parallelism.ranks == 1) return;

  const ContextSize nccl = parallelism.ranks_on_node > 1 ? out.gpu.nccl : pcie_nccl;
  ContextSize& context = out.gpu.context;
  context = {context.low + nccl.low, context.usual + nccl.usual, context.high + nccl.high};
  out.nccl_bytes = from_gib(nccl.usual);
}

}  // namespace willfit
