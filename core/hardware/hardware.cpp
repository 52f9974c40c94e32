#include "hardware/hardware.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "hardware/unified.h"
#include "hardware/windows.h"

namespace willfit {
namespace {

constexpr int64_t most_gpus_on_a_node = 1024;
constexpr int64_t most_nodes = 1 << 20;

bool remove_word(std::string& name, std::string_view word) {
  const size_t at = name.find(word);
  if (at != std::string::npos) name.erase(at, word.size());
  return at != std::string::npos;
}

// "NVIDIA A100-SXM4-80GB" is "a10080gb", and its form is none.
struct Spelling {
  std::string rest;
  std::string_view form;

  explicit Spelling(std::string_view written) : rest(lower(written)) {
    for (const char* noise :
         {"nvidia", "geforce", "tesla", "amd", "instinct", "rtx", "generation", "blackwell", "server", "workstation",
          "edition", "hbm3e", "hbm3", "hbm2e", "sxm5", "sxm4", "sxm2", "sxm"}) {
      remove_word(rest, noise);
    }
    for (const std::string_view known : {"pcie", "nvl"}) {
      if (remove_word(rest, known)) form = known;
    }
    std::erase_if(rest, [](unsigned char letter) { return !std::isalnum(letter); });
  }

  // Whether it names this card with its size, without it, or not at all.
  std::optional<bool> sized(const Card& card) const {
    for (const std::string& chip : split(card.chip, " ")) {
      if (rest == chip) return false;
      for (const char* unit : {"", "g", "gb", "gib"}) {
        if (rest == text("{}{}{}", chip, card.memory_gb, unit)) return true;
      }
    }
    return std::nullopt;
  }
};

Gpu listed(const Card& card) {
  return {.name = std::string(card.name),
          .capacity = from_gib(card.capacity_gib),
          .compute_capability = card.compute_capability,
          .context = card.context,
          .nccl = has_nvlink(card) ? nvlink_nccl : pcie_nccl};
}

[[noreturn]] void refuse_card(const std::string& written) {
  const Spelling spelling(written);
  std::vector<std::string> names;
  std::vector<std::string> sizes;
  for (const Card& card : cards()) {
    names.emplace_back(card.name);
    if (spelling.sized(card) && card.form.empty()) sizes.emplace_back(card.name);
  }
  const std::string otherwise = "For a card that is not listed, give its capacity, as in 1x48GiB.";
  if (!sizes.empty()) {
    throw BadInput(text("'{}' comes in several sizes: write {}. {}", written, join(sizes, " or "), otherwise),
                   "--gpus");
  }
  throw BadInput(text("'{}' is not a known card.{} {}", written, did_you_mean(written, names), otherwise), "--gpus");
}

Gpu parse_gpu(const std::string& written, Hardware& hardware) {
  if (const Card* card = find_card(written)) return listed(*card);
  if (const auto mac = mac_named(written)) return *mac;
  const std::string name = lower(written);
  const size_t unit = name.find_first_not_of("0123456789. ");
  if (unit == 0 || unit == std::string::npos || !has_word("g gb gib mb mib", name.substr(unit))) refuse_card(written);
  const int64_t capacity = parse_bytes(written, "--gpus");
  if (capacity == 0) refuse_card(written);
  hardware.assumptions.push_back(
      text("CUDA can use all {} of the card, which has bf16 and FlashAttention. Name the card to be sure.",
           format_bytes(capacity)));
  return {.name = written, .capacity = capacity, .compute_capability = 80, .context = unknown_context};
}

// "8xA100-40GB", "1xRTX4090,1xRTX3060" or "H100".
void add_gpus(std::string list, Hardware& hardware) {
  while (list.find("×") != std::string::npos) list.replace(list.find("×"), std::string_view("×").size(), "x");
  for (const std::string& group : split(list, ",+")) {
    const size_t sign = group.find_first_not_of("0123456789 ");
    const bool counted = sign != std::string::npos && sign > 0 && has_word("x X *", group.substr(sign, 1));
    const double count = counted ? parse_number(trim(group.substr(0, sign))).value_or(0) : 1;
    if (count < 1 || count + static_cast<double>(hardware.gpus.size()) > most_gpus_on_a_node) {
      throw BadInput(text("a node has from 1 to {} GPUs, not '{}'", most_gpus_on_a_node, group), "--gpus");
    }
    const Gpu gpu = parse_gpu(counted ? std::string(trim(group.substr(sign + 1))) : group, hardware);
    hardware.gpus.insert(hardware.gpus.end(), static_cast<size_t>(count), gpu);
  }
}

const Machine& find_machine(const std::string& written) {
  std::string name = lower(written);
  if (name.starts_with("ml.")) name.erase(0, 3);  // SageMaker's prefix
  std::vector<std::string> names;
  for (const Machine& machine : machines()) {
    if (machine.name == name) return machine;
    names.emplace_back(machine.name);
  }
  throw BadInput(
      text("'{}' is not a known machine.{} Or name its cards with --gpus.", written, did_you_mean(name, names)),
      "--machine");
}

void probe(Sources& sources, Hardware& hardware) {
  hardware.is_this_machine = true;
  hardware.host_ram = sources.host_ram();
  hardware.shm = sources.shm();
  for (const ProbedCard& probed : sources.cards()) {
    const Card* card = find_card(probed.name);
    hardware.gpus.push_back({.name = probed.name,
                             .capacity = probed.capacity,
                             .in_use = probed.in_use,
                             .compute_capability = probed.compute_capability,
                             .context = card ? card->context : unknown_context,
                             .nccl = card ? listed(*card).nccl : nvlink_nccl});
  }
}

}  // namespace

const Card* find_card(std::string_view written) {
  const Spelling spelling(written);
  const Card* found = nullptr;
  for (const Card& card : cards()) {
    const auto sized = spelling.sized(card);
    if (!sized || (card.needs_size && !*sized)) continue;
    if (card.form == spelling.form) return &card;
    if (!found) found = &card;
  }
  return found;
}

Hardware resolve_hardware(const Request& request, Sources& sources) {
  if (const int64_t nodes = request.nodes.value_or(1); nodes < 1 || nodes > most_nodes) {
    throw BadInput(text("a job has from 1 to {} nodes, not {}", with_commas(most_nodes), nodes), "--nodes");
  }
  Hardware hardware;
  const Machine* machine = request.machine.empty() ? nullptr : &find_machine(request.machine);
  if (machine) hardware.host_ram = from_gib(machine->host_ram_gib);
  if (!request.gpus.empty()) {
    add_gpus(request.gpus, hardware);
  } else if (machine) {
    add_gpus(std::string(machine->gpus), hardware);
  } else {
    probe(sources, hardware);
  }
  if (hardware.gpus.empty()) {
    throw BadInput("no NVIDIA GPU was found on this machine. Name the job's cards, as in --gpus 1xA100-80GB");
  }
  if (!request.host_ram.empty()) hardware.host_ram = parse_bytes(request.host_ram, "--host-ram");
  if (!request.shm.empty()) hardware.shm = parse_bytes(request.shm, "--shm");
  if (!request.in_use.empty()) {
    for (Gpu& gpu : hardware.gpus) gpu.in_use = parse_bytes(request.in_use, "--in-use");
  }
  share_memory(request, hardware);
  apply_system(request, sources, hardware);
  return hardware;
}

}  // namespace willfit
