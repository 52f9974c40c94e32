#include "hardware/allocation.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

constexpr int64_t most_gpus = 1024;

bool is_listed(const std::string& machine) {
  return std::ranges::count(machines(), lower(machine).substr(machine.starts_with("ml.") ? 3 : 0), &Machine::name) > 0;
}

// Fills in the options that name the cards.
void name_cards(Request& request, Sources& sources, const Allocation& allocation, std::vector<std::string>& taken) {
  if (request.machine.empty() && allocation.machine && is_listed(allocation.machine.value) && request.gpus.empty()) {
    request.machine = allocation.machine.value;
    taken.push_back(text("{} ({})", request.machine, allocation.machine.where));
  }
  if (!request.gpus.empty() || !request.machine.empty()) return;
  const int64_t count = std::max<int64_t>(allocation.gpus.value, 1);
  if (const Card* card = card_named(allocation.card.value)) {
    request.gpus = text("{}x{}", count, card->name);
    taken.push_back(text("{} ({})", card->name, allocation.card.where));
  } else if (allocation.card) {
    throw BadInput(text("'{}' does not name one known card and its size. Add the cards, as in --gpus {}xA100-80GB",
                        allocation.card.value, count),
                   allocation.card.where);
  } else if (allocation.gpus && std::ssize(sources.cards()) < count) {
    throw BadInput(text("this asks for {0} {1} on each node, and does not say of which kind. Add that, as in --gpus "
                        "{0}xH100-80GB",
                        count, count == 1 ? "GPU" : "GPUs"),
                   allocation.gpus.where);
  }
}

// `--gpus H100` names only the kind, and `--gpus 4xH100` the count too.
bool names_count(const std::string& gpus) {
  const size_t sign = gpus.find_first_not_of("0123456789 ");
  const bool is_counted =
      sign > 0 && sign != std::string::npos && (gpus.find_first_of("xX*") == sign || gpus.find("×") == sign);
  return is_counted || gpus.find_first_of(",+") != std::string::npos;
}

}  // namespace

const Card* card_named(const std::string& label) {
  std::vector<std::string> words = split(lower(label), "-_ ");
  std::erase_if(words, [](const std::string& word) { return has_word("gpu mega", word); });
  return find_card(join(words, "-"));
}

Hardware resolve_hardware(const Request& request, Sources& sources, const Allocation& allocation) {
  const auto& gpus = allocation.gpus;
  if (gpus.value > most_gpus)
    throw BadInput(text("a node has at most {} GPUs, not {}", most_gpus, gpus.value), gpus.where);
  Request named = request;
  std::vector<std::string> taken;
  name_cards(named, sources, allocation, taken);
  Hardware hardware = resolve_hardware(named, sources);

  if (gpus && !names_count(request.gpus)) {
    if (named.gpus.empty() && gpus.value > std::ssize(hardware.gpus)) {
      throw BadInput(
          text("this asks for {} GPUs on each node, and {} has {}", gpus.value, named.machine, hardware.gpus.size()),
          gpus.where);
    }
    hardware.gpus.resize(gpus.value, Gpu(hardware.gpus.front()));
    taken.push_back(text("{} {} on each node ({})", gpus.value, gpus.value == 1 ? "GPU" : "GPUs", gpus.where));
  }
  // A limit above what the machine has limits nothing.
  const bool is_lower = hardware.host_ram == 0 || allocation.ram.value < hardware.host_ram;
  if (allocation.ram && request.host_ram.empty() && is_lower) {
    hardware.host_ram = allocation.ram.value;
    taken.push_back(text("{} of RAM ({})", format_bytes(hardware.host_ram), allocation.ram.where));
  }
  if (allocation.shm && request.shm.empty()) {
    hardware.shm = allocation.shm.value == largest_size ? hardware.host_ram : allocation.shm.value;
    hardware.shm_where = allocation.shm.where;
    if (hardware.shm > 0) taken.push_back(text("{} of /dev/shm ({})", format_bytes(hardware.shm), hardware.shm_where));
  }
  hardware.file_cache = allocation.file_cache;
  if (allocation.nodes.value > 1 && !request.nodes) {
    taken.push_back(text("{} nodes ({})", allocation.nodes.value, allocation.nodes.where));
  }
  if (!taken.empty()) hardware.assumptions.push_back(text("The machine is as your files ask: {}.", join(taken, ", ")));
  return hardware;
}

}  // namespace willfit
