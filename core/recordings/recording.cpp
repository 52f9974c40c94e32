#include "recordings/recording.h"

#include <algorithm>
#include <tuple>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace willfit::recordings {
namespace {

constexpr size_t most_events = 64;
constexpr size_t most_shown_processes = 8;
constexpr double dying_seconds = 2;  // a large process takes a while to give back its memory

Room read_room(const Fields& fields) {
  return {fields.maybe("capacity_bytes"), fields.maybe("free_bytes"), fields.word("limited_by")};
}

void warn_of(const std::optional<Rise>& rise, std::string_view what, std::optional<int64_t> capacity,
             std::vector<std::string>& warnings) {
  if (!rise) return;
  warnings.push_back(text("{}. If that goes on, its {} run out in about {}.{}", rise->describe(what),
                          format_bytes(capacity.value_or(0)), format_seconds(rise->seconds_left().value_or(0)),
                          rise->is_long() ? "" : " While a model loads, such a rise is normal."));
}

}  // namespace

Header read_header(const Value& record) {
  const Fields fields(record);
  const int64_t version = fields.count("willfit_recording");
  if (version == 0) throw BadInput("this is not a recording of willfit watch: its first line is missing");
  if (version > format_version) {
    const Value& writer = fields.at("willfit");
    throw BadInput(
        text("this recording has format {}{}, and this willfit reads up to format {}. Upgrade willfit to read it",
             version, writer.is_null() ? "" : ", from willfit " + writer.quoted(), format_version));
  }
  return {.time = fields.number("time"),
          .node = fields.word("node"),
          .launch = fields.word("launch"),
          .name = fields.word("name"),
          .task = fields.count("task"),
          .command = fields.words("command"),
          .environment = fields.below("environment").entries()};
}

void Busiest::add(const HostUse& now) {
  constexpr size_t lasting = 3;
  const auto counts = [](const HostUse& of) { return std::tuple(of.named_workers, of.worker_count, of.rank_count); };
  if (counts(now) < counts(use)) return;
  if (counts(now) > counts(use)) *this = {.use = now};
  recent.push_back(now.total());
  const bool was_full = recent.size() > lasting;
  if (was_full) recent.erase(recent.begin());
  bytes = std::max(was_full ? bytes : 0, std::ranges::min(recent));
}

std::string Recording::outcome() const {
  if (!ending || (is_cut_off() && ending->status == 0)) return "cut off";
  return ending->signal.empty() ? text("exit {}", ending->status) : "killed by " + ending->signal;
}

std::vector<std::string> Recording::add(const Value& record) {
  const Fields fields(record);
  if (tasks == 0 || fields.has("willfit_recording")) {
    const Header read = read_header(record);
    if (tasks++ == 0) header = read;
    return {};
  }
  seconds = std::max(seconds, fields.number("time") - header.time);
  const std::string type = fields.word("type");
  if (type == "sample") return add_sample(fields);
  if (type == "process") processes.describe(fields);
  if (type == "cards") gpus.describe(fields);
  if (type == "torch") gpus.count(fields, processes);
  if (type == "oom") add_card_failure(fields);
  if (type == "exception" && exceptions.size() < most_events) exceptions.push_back({seconds, fields.word("text")});
  if (type == "versions") versions = fields.below("versions").entries();
  if (type == "job") add_job(fields);
  if (type == "note" && notes.size() < most_events) notes.push_back(fields.word("text"));
  if (type == "end") add_end(fields);
  return {};
}

Scene Recording::scene(const HostUse& use, const Room& ram) const {
  std::vector<const Process*> by_size;
  for (const auto& [pid, process] : processes.all()) by_size.push_back(&process);
  std::ranges::stable_sort(by_size, std::greater(), &Process::private_bytes);
  Scene result{.seconds = seconds, .use = use, .ram = ram};
  for (size_t i = 0; i < std::min(by_size.size(), most_shown_processes); ++i) result.largest.push_back(*by_size[i]);
  return result;
}

void Recording::count_kills(const Fields& sample, const std::vector<Process>& gone) {
  const auto rose = [&](std::optional<int64_t>& known, std::string_view key) {
    const auto now = sample.below("oom_kills").maybe(key);
    const bool has_risen = known && now && *now > *known;
    if (!known || has_risen) known = now;
    return has_risen;
  };
  const bool in_cgroup = rose(cgroup_kills, "cgroup");
  if (rose(machine_kills, "machine") || in_cgroup) {
    if (kills.size() == most_events) kills.erase(kills.begin());
    kills.push_back({.seconds = seconds, .in_cgroup = in_cgroup});
  }
  if (!kills.empty() && kills.back().gone.empty() && seconds - kills.back().seconds <= dying_seconds) {
    kills.back().gone = gone;
  }
}

std::vector<std::string> Recording::add_sample(const Fields& sample) {
  const std::vector<Process> gone = processes.update(sample);
  for (const Process& process : gone) gpus.forget(process.pid);
  for (const auto& [pid, process] : processes.all()) {
    largest_sampled = std::max(largest_sampled, process.anonymous + process.shared + process.file);
  }
  count_kills(sample, gone);
  std::vector<std::string> warnings;

  const HostUse use = processes.use();
  Room ram = read_room(sample.below("ram"));
  if (const auto given = sample.below("ram").maybe("given_bytes");
      given && *given < ram.capacity.value_or(*given + 1)) {
    ram = {given, std::clamp<int64_t>(*given - use.total(), 0, ram.free.value_or(*given)), "option"};
  }
  const Scene now = scene(use, ram);
  if (use.total() >= peak.use.total()) peak = now;
  busiest.add(use);
  if (!tightest.ram.free || (ram.free && *ram.free <= *tightest.ram.free)) tightest = now;
  if (!processes.all().empty()) last = now;
  if (ram_trend.add(seconds, use.total() + use.swap, ram.free)) {
    warn_of(ram_trend.rise_near(seconds), "RAM", ram.capacity, warnings);
  }

  const Room shm_now = read_room(sample.below("shm"));
  const int64_t shm_used = std::max<int64_t>(shm_now.capacity.value_or(0) - shm_now.free.value_or(0), 0);
  if (samples++ == 0) shm_before = shm_used;
  if (!shm.free || (shm_now.free && *shm_now.free <= *shm.free))
    std::tie(shm, shm_seconds) = std::pair(shm_now, seconds);
  if (shm_trend.add(seconds, shm_used, shm_now.free)) {
    warn_of(shm_trend.rise_near(seconds), "/dev/shm", shm_now.capacity, warnings);
  }

  for (const WatchedGpu* gpu : gpus.update(sample, seconds, processes)) {
    warn_of(gpu->rise_near(seconds), gpu->label(), gpu->capacity, warnings);
  }
  Moment moment{.seconds = seconds, .host = use, .shm = shm_used};
  if (const WatchedGpu* gpu = gpus.fullest()) {
    moment.gpu_total = std::max(gpu->now.job, gpu->torch.reserved) + gpu->now.others;
    moment.gpu_reserved = gpu->torch.reserved;
    moment.gpu_allocated = gpu->torch.allocated;
  }
  timeline.add(moment);
  return warnings;
}

void Recording::add_card_failure(const Fields& record) {
  const CardFailure failure{seconds, gpus.named(record.word("card")).index, record.count("requested_bytes"),
                            record.word("snapshot")};
  std::erase_if(card_failures, [&](const CardFailure& old) { return old.snapshot == failure.snapshot; });
  if (card_failures.size() < most_events) card_failures.push_back(failure);
}

void Recording::add_job(const Fields& record) {
  if (settings.empty()) settings = record.below("settings").entries();  // its files may be edited while it runs
  if (record.has("check")) prediction = record.below("check").entries();
  why_no_prediction = prediction.is_null() ? record.word("reason") : "";
}

void Recording::add_end(const Fields& record) {
  ++endings;
  ended_at = seconds;
  largest_process = std::max(largest_process, record.count("largest_process_bytes"));
  if (ending && ending->status != 0) return;
  ending = {record.count("status"), record.word("signal"), record.word("stopped_by"), seconds};
}

}  // namespace willfit::recordings
