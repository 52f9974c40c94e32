#include "recordings/gpus.h"

#include "base/error.h"
#include "base/text.h"

namespace willfit::recordings {
namespace {

constexpr size_t most_cards = 256;

void add_up_counters(WatchedGpu& gpu) {
  Counters sum;
  for (const auto& [pid, counters] : gpu.of_pid) {
    sum.allocated += counters.allocated;
    sum.reserved += counters.reserved;
    sum.peak_allocated += counters.peak_allocated;
    sum.peak_reserved += counters.peak_reserved;
  }
  // A job may reset torch's peaks, and its processes may end.
  sum.peak_allocated = std::max(sum.peak_allocated, gpu.torch.peak_allocated);
  sum.peak_reserved = std::max(sum.peak_reserved, gpu.torch.peak_reserved);
  gpu.torch = sum;
}

bool calls_for_warning(WatchedGpu& gpu, double seconds) {
  std::optional<int64_t> room;
  if (gpu.capacity) room = std::max<int64_t>(*gpu.capacity - gpu.now.total(), 0);
  if (!gpu.has_counters()) return gpu.total_trend.add(seconds, gpu.now.job, room);
  // torch's cache hides a leak from the driver until the cache is full.
  if (room) *room += std::max<int64_t>(gpu.torch.reserved - gpu.torch.peak_allocated, 0);
  // In a step, tensors come and go. While a model loads they only come, and fill most of a card in good health.
  if (seconds < longest_loading && gpu.torch.allocated > gpu.torch.peak_allocated / 5 * 4) room.reset();
  return gpu.allocated_trend.add(seconds, gpu.torch.allocated, room);
}

}  // namespace

std::string WatchedGpu::label() const { return text("GPU {}", index); }

std::optional<Rise> WatchedGpu::rise_near(double seconds) const {
  return (has_counters() ? allocated_trend : total_trend).rise_near(seconds);
}

WatchedGpu& WatchedGpus::named(const std::string& card) {
  for (WatchedGpu& gpu : gpus_) {
    if (card == text("{}", gpu.index) || (card.size() > 4 && gpu.uuid.starts_with(card)) || card == gpu.uuid)
      return gpu;
  }
  if (gpus_.size() == most_cards) throw BadInput("the file is damaged: it names over 256 cards");
  const auto number = parse_number(card);
  const bool is_index = number && *number >= 0 && *number < most_cards;
  const auto index = is_index ? static_cast<int64_t>(*number) : static_cast<int64_t>(gpus_.size());
  return gpus_.emplace_back(WatchedGpu{.index = index, .uuid = card});
}

void WatchedGpus::describe(const Fields& record) {
  for (const Value& item : record.list("cards")) {
    const Fields card(item);
    WatchedGpu& gpu = named(text("{}", card.count("index")));
    if (!gpu.name.empty()) continue;  // another task on this node saw it first
    gpu.uuid = card.word("uuid");
    gpu.name = card.word("name");
    gpu.capacity = card.maybe("capacity_bytes");
    gpu.before = card.count("used_bytes");
  }
}

void WatchedGpus::count(const Fields& record, ProcessTree& processes) {
  const int64_t pid = record.count("pid");
  WatchedGpu& gpu = named(record.word("card"));
  if (gpu.of_pid.size() >= most_cards && !gpu.of_pid.contains(pid)) return;
  gpu.of_pid[pid] = {.allocated = record.count("allocated_bytes"),
                     .reserved = record.count("reserved_bytes"),
                     .peak_allocated = record.count("peak_allocated_bytes"),
                     .peak_reserved = record.count("peak_reserved_bytes")};
  add_up_counters(gpu);
  processes.note_gpu_use(pid);
  torch_names_cards_ = true;
  if (!processes.find(pid)) forget(pid);  // its last words came after it had gone
}

void WatchedGpus::forget(int64_t pid) {
  for (WatchedGpu& gpu : gpus_) {
    if (gpu.of_pid.erase(pid) > 0) add_up_counters(gpu);
  }
}

void WatchedGpus::read(WatchedGpu& gpu, const Fields& reading, ProcessTree& processes) {
  WatchedGpu::Use use;
  int64_t listed = 0;
  const auto rows = reading.rows("processes", 2);
  for (size_t i = 0; i < std::min(rows.size(), most_cards); ++i) {
    listed += rows[i][1];
    if (!processes.find(rows[i][0])) continue;
    processes.note_gpu_use(rows[i][0]);
    use.job += rows[i][1];
    ++use.processes;
  }
  const int64_t used = reading.maybe("used_bytes").value_or(listed);
  driver_names_processes_ = driver_names_processes_ || use.job > 0;
  const bool is_hidden = !driver_names_processes_ && (reading.flag("hidden") || rows.empty());
  if (is_hidden && (gpu.has_counters() || !torch_names_cards_)) {
    use.job = std::max<int64_t>(used - gpu.before, 0);
    gpu.is_inferred = gpu.is_inferred || use.job > 0;
  }
  use.others = std::max<int64_t>(used - use.job, 0);
  gpu.now = use;
}

std::vector<const WatchedGpu*> WatchedGpus::update(const Fields& sample, double seconds, ProcessTree& processes) {
  for (const Value& item : sample.list("gpus")) {
    const Fields reading(item);
    read(named(text("{}", reading.count("index"))), reading, processes);
  }
  std::vector<const WatchedGpu*> growing;
  for (WatchedGpu& gpu : gpus_) {
    // What was put down to the job for want of better is taken back once there is better.
    if (gpu.is_inferred && (driver_names_processes_ || (torch_names_cards_ && !gpu.has_counters()))) {
      gpu.is_inferred = false;
      gpu.peak = {};
    }
    if (std::pair(gpu.now.job, gpu.now.others) > std::pair(gpu.peak.job, gpu.peak.others)) gpu.peak = gpu.now;
    if (calls_for_warning(gpu, seconds)) growing.push_back(&gpu);
  }
  return growing;
}

const WatchedGpu* WatchedGpus::fullest() const {
  const auto found = std::ranges::max_element(gpus_, {}, &WatchedGpu::peak_job);
  return found != gpus_.end() && found->peak_job() > 0 ? &*found : nullptr;
}

}  // namespace willfit::recordings
