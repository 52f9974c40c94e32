#include "diagnose/card_state.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/text.h"
#include "hardware/cards.h"

namespace willfit {
namespace {

constexpr double largest_id = 1e9;

std::optional<int64_t> bytes_of(const std::optional<PrintedSize>& size) {
  return size ? std::optional(size->bytes) : std::nullopt;
}

std::optional<int64_t> either(const std::optional<PrintedSize>& first, const std::optional<PrintedSize>& second) {
  return bytes_of(first ? first : second);
}

// Up to where another rank's message starts.
Passage own_message(const Log& log, size_t offset) {
  constexpr size_t longest = 2000;
  const std::string_view written = log.from(offset, longest).text();
  const size_t first = written.find("triedtoallocate");
  return Passage(first == npos ? written : written.substr(0, written.find("triedtoallocate", first + 1)));
}

std::vector<CardState::Process> listed_processes(Passage message) {
  std::vector<CardState::Process> processes;
  for (Passage rest = message.after("Process"); !rest.text().empty(); rest = rest.after("Process")) {
    std::string_view written = rest.text();
    const auto id = take_number(written);
    const auto size = written.starts_with("has") ? leading_size(written.substr(3)) : std::nullopt;
    if (id && size) processes.push_back({static_cast<int64_t>(std::min(*id, largest_id)), size->bytes});
  }
  return processes;
}

// In a container NVML gives the host's ids, so PyTorch lists itself as a stranger: the least that covers its reserve.
void find_itself(CardState& state) {
  if (state.own || state.others.empty()) return;
  const int64_t reserved = state.reserved() - state.reserved() / 200;  // both are rounded
  const auto distance = [&](const CardState::Process& process) {
    return process.bytes >= reserved ? process.bytes - reserved : largest_size + reserved - process.bytes;
  };
  const auto itself = std::ranges::min_element(state.others, {}, distance);
  state.own = itself->bytes;
  state.others.erase(itself);
}

std::optional<int64_t> mebibytes(std::string_view word) {
  return word.ends_with("MiB") ? bytes_of(leading_size(squeeze(word))) : std::nullopt;
}

void read_smi_row(const std::vector<std::string>& words, SmiTable& table) {
  for (size_t i = 0; i + 2 < words.size(); ++i) {
    const auto used = mebibytes(words[i]);
    const auto capacity = mebibytes(words[i + 2]);
    if (used && capacity && words[i + 1] == "/") {
      table.cards.push_back({.used = *used, .capacity = *capacity});
      return;
    }
  }
  const auto type = std::ranges::find(words, "C");
  if (type == words.end() || type - words.begin() < 2) return;
  const double card = parse_number(words.front()).value_or(-1);
  const double id = parse_number(*(type - 1)).value_or(-1);
  const auto bytes = mebibytes(words.back());
  if (bytes && card >= 0 && card < static_cast<double>(table.cards.size()) && id >= 0 && id < largest_id) {
    table.cards[static_cast<size_t>(card)].processes.push_back({static_cast<int64_t>(id), *bytes});
  }
}

}  // namespace

int64_t CardState::held_by_others() const {
  int64_t listed = 0;
  for (const Process& process : others) listed = std::min(listed + process.bytes, largest_size);
  if (!capacity || !free || (!own && !allocated)) return listed;
  // Without the driver's figure, the process is given the largest context and NCCL buffers.
  const int64_t itself = own.value_or(reserved() + from_gib(unknown_context.high + pcie_nccl.high));
  return std::max(listed, *capacity - *free - itself);
}

CardState read_card_state(const Log& log, size_t offset) {
  const Passage message = own_message(log, offset);
  CardState state;
  state.request =
      message.size_after("Tried to allocate|Requested :|trying to allocate|Invalid buffer size:|memory allocating");
  if (const auto index = message.number_after("(GPU|. GPU|(NPU|on device")) {
    state.index = static_cast<int64_t>(std::min(*index, largest_id));
  }
  // PyTorch 2.1 wrote "capacty".
  state.capacity = either(message.size_after("total capacity of|total capacty of|Device limit :|max allowed:"),
                          message.size_before("total capacity"));
  state.free = either(message.size_before("is free|free;|free,"), message.size_after("(according to CUDA):"));
  state.allowed = bytes_of(message.size_before("allowed;"));
  state.allocated = either(message.size_before("is allocated by|already allocated"),
                           message.size_after("Currently allocated :|MPS allocated:"));
  state.unused = bytes_of(message.size_before("is reserved by|cached)"));
  if (const auto reserved = message.size_before("reserved in total"); reserved && state.allocated) {
    state.unused = std::max<int64_t>(reserved->bytes - *state.allocated, 0);
  }
  state.own = bytes_of(message.size_after("this process has"));
  state.others = listed_processes(message);

  // Under WSL the driver gives 2^64 - 1 for what it does not know.
  const int64_t most = 2 * state.capacity.value_or(largest_size / 4);
  if (state.own > most) state.own.reset();
  if (state.free > most) state.free.reset();
  std::erase_if(state.others, [&](const CardState::Process& process) { return process.bytes > most; });
  if (state.capacity == 0) state.capacity.reset();
  find_itself(state);
  return state;
}

SmiTable read_smi(const Log& log) {
  constexpr size_t most_cards = 64;
  SmiTable table;
  for (size_t i = 0; i < log.lines().size() && table.cards.size() < most_cards; ++i) {
    const std::string& written = log.lines()[i].text;
    if (!table.cards.empty() && holds_any(written, "NVIDIA-SMI")) break;
    if (!written.ends_with('|') || written.size() > 200 || !holds_any(written, "MiB")) continue;
    if (table.cards.empty()) table.line = i;
    read_smi_row(split(std::string_view(written).substr(written.find('|')), " |"), table);
  }
  return table;
}

}  // namespace willfit
