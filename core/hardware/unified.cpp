// docs/hardware.md has the sources.
#include "hardware/unified.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// Metal has no context to speak of. The upper figure, for its compiled kernels, is a judgement.
constexpr ContextSize metal_context{0, 0, 0.1};

// recommendedMaxWorkingSetSize.
int64_t working_set(int64_t ram) { return ram > 32 * GiB ? ram / 4 * 3 : ram / 3 * 2; }

bool is_apple_chip(const std::string& word) {
  const bool is_numbered = word.size() > 1 && word[0] == 'm' && word[1] >= '1' && word[1] <= '9';
  return is_numbered && (word.size() == 2 || has_word("pro max ultra", word.substr(2)));
}

void share_macs_memory(const Request& request, Hardware& hardware) {
  Gpu& gpu = hardware.gpus.front();
  gpu.in_use_beside = std::exchange(gpu.in_use, 0);
  if (request.wired_limit.empty()) {
    hardware.assumptions.push_back(
        text("Metal lets the GPU use {} of the {}. Newer macOS allows some more, as does sysctl iogpu.wired_limit_mb: "
             "give yours with --wired-limit.",
             format_bytes(gpu.capacity), format_bytes(gpu.shared_ram)));
  } else {
    gpu.capacity = parse_bytes(request.wired_limit, "--wired-limit");
  }
  if (gpu.capacity == 0 || gpu.capacity > gpu.shared_ram) {
    throw BadInput(text("it must be above 0, and within the Mac's {}", format_bytes(gpu.shared_ram)), "--wired-limit");
  }
}

}  // namespace

std::optional<Gpu> mac_named(const std::string& written) {
  const std::vector<std::string> words = split(lower(written), "-_ ");
  const auto names_mac = [](const std::string& word) { return word.starts_with("mac") || is_apple_chip(word); };
  if (std::ranges::none_of(words, names_mac)) return std::nullopt;
  const std::string size =
      words.size() > 1 && has_word("g gb gib", words.back()) ? words[words.size() - 2] : words.back();
  const double gib = parse_number(size.substr(0, size.find('g'))).value_or(0);
  if (gib < 8 || gib > 4096) {
    throw BadInput(text("'{}' is a Mac: add its memory, as in M4Max-64GB", written), "--gpus");
  }
  const int64_t ram = from_gib(gib);
  return Gpu{.name = written,
             .capacity = working_set(ram),
             .compute_capability = 80,
             .context = metal_context,
             .shared_ram = ram,
             .has_metal = true};
}

void share_memory(const Request& request, Hardware& hardware) {
  for (Gpu& gpu : hardware.gpus) {
    if (const Card* card = find_card(gpu.name); card && card->name == "GB10") gpu.shared_ram = gpu.capacity;
    if (gpu.shared_ram > 0 && hardware.gpus.size() > 1) {
      throw BadInput(text("'{}' is a whole machine with one GPU. For several, add --nodes", gpu.name), "--gpus");
    }
  }
  const Gpu& gpu = hardware.gpus.front();
  if (!gpu.has_metal && !request.wired_limit.empty()) throw BadInput("only a Mac has such a limit", "--wired-limit");
  if (gpu.shared_ram == 0) return;
  if (gpu.has_metal) share_macs_memory(request, hardware);
  if (hardware.host_ram == 0) hardware.host_ram = gpu.shared_ram;
  if (request.in_use.empty() && !hardware.is_this_machine) {
    hardware.assumptions.emplace_back(
        "The system and other programs take none of the shared memory. They usually take some GiB: add --in-use.");
  }
}

}  // namespace willfit
