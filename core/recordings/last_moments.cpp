#include "recordings/last_moments.h"

#include <algorithm>
#include <tuple>

#include "base/bytes.h"

namespace willfit::recordings {
namespace {

constexpr int64_t killed_status = 128 + 9;  // as a shell gives them
constexpr int64_t bus_error_status = 128 + 7;
constexpr double last_moments = 30;  // seconds between running short and ending of it

bool ended_with(const Recording& node, int64_t status) { return node.ending && node.ending->status == status; }

bool was_stopped(const Recording& node) { return node.ending && !node.ending->stopped_by.empty(); }

bool is_nearly_full(const Room& room) { return room.capacity && room.free && *room.free <= *room.capacity / 20; }

bool was_killed(const Recording& node) {
  // As torch's DataLoader, its launchers and subprocess tell of a child.
  const auto tells_of_kill = [](const Exception& exception) {
    return exception.text.find("signal: Killed") != std::string::npos ||
           exception.text.find("SIGKILL") != std::string::npos;
  };
  return ended_with(node, killed_status) || std::ranges::any_of(node.exceptions, tells_of_kill);
}

bool ran_short_of_ram(const Recording& node) {
  if (is_nearly_full(node.tightest.ram) && node.last.seconds - node.tightest.seconds <= last_moments) return true;
  const auto rise = node.ram_trend.rise_near(node.last.seconds);
  if (rise && rise->seconds_left().value_or(last_moments) < std::min(rise->seconds / 5, last_moments)) return true;
  // A single large allocation may fall between two samples.
  const int64_t unseen = node.largest_process - node.largest_sampled;
  return unseen > 64 * MiB && unseen >= node.last.ram.free.value_or(unseen + 1);
}

}  // namespace

bool had_bus_error(const Recording& node) { return ended_with(node, bus_error_status); }
bool has_failed(const Recording& node) { return node.outcome() != "exit 0"; }

const Kill* own_kill(const Recording& node) {
  const auto found = std::ranges::find_if(node.kills, [&](const Kill& kill) {
    const bool ended_then = was_killed(node) && node.last.seconds - kill.seconds <= last_moments;
    return (kill.in_cgroup || !node.cgroup_kills) && (!kill.gone.empty() || ended_then);
  });
  return found == node.kills.end() ? nullptr : &*found;
}

bool filled_shm(const Recording& node) {
  return is_nearly_full(node.shm) && node.last.seconds - node.shm_seconds <= last_moments;
}

const WatchedGpu* full_card(const Recording& node) {
  for (const WatchedGpu& gpu : node.gpus.all()) {
    if (node.card_failures.empty()) break;
    const auto& failure = node.card_failures.back();
    if (gpu.index == failure.gpu && node.last.seconds - failure.seconds <= last_moments) return &gpu;
  }
  const WatchedGpu* gpu = node.gpus.fullest();
  const bool is_full = gpu && gpu->capacity && gpu->peak.total() >= *gpu->capacity - *gpu->capacity / 50;
  return is_full && !gpu->has_counters() ? gpu : nullptr;  // torch fills a card with its cache in good health
}

Shown shown_by(const Recording& node) {
  if (!has_failed(node)) return Shown::nothing;
  if (own_kill(node)) return Shown::kernel_killed;
  const bool was_interrupted = node.ending && node.ending->stopped_by == "SIGINT";
  if (ran_short_of_ram(node) && !was_interrupted) return Shown::ram_short;
  if (was_stopped(node)) return Shown::stopped;
  if (node.is_cut_off() && !node.ending) return Shown::cut_off;
  if (was_killed(node)) return Shown::killed;
  if (filled_shm(node)) return Shown::shm_full;
  return full_card(node) ? Shown::card_full : Shown::failed;
}

std::vector<const Recording*> by_what_they_show(std::vector<const Recording*> nodes) {
  std::ranges::stable_sort(nodes, std::greater(), [](const Recording* node) {
    const double ended = has_failed(*node) ? -(node->header.time + node->duration()) : 0;
    return std::tuple(shown_by(*node), ended, node->peak.use.total());
  });
  return nodes;
}

}  // namespace willfit::recordings
