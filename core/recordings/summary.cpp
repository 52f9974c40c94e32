#include <algorithm>
#include <array>
#include <cmath>

#include "base/bytes.h"
#include "base/text.h"
#include "recordings/recording.h"
#include "settings/command.h"

namespace willfit::recordings {
namespace {

using List = Value::List;
using Map = Value::Map;

Value in_hundredths(double seconds) { return std::round(seconds * 100) / 100; }

List largest_processes(const Scene& scene) {
  constexpr std::array roles{"rank", "worker", "other"};
  List list;
  for (const Process& process : scene.largest) {
    list.emplace_back(Map{{"pid", process.pid},
                          {"name", process.name},
                          {"role", roles[static_cast<size_t>(process.role)]},
                          {"rank", or_null(process.rank)},
                          {"private_bytes", process.private_bytes()},
                          {"shared_bytes", process.shared},
                          {"file_bytes", process.file}});
  }
  return list;
}

Map host_summary(const Recording& recording) {
  const Scene& peak = recording.peak;
  const HostUse& use = peak.use;
  return {
      {"capacity_bytes", or_null(peak.ram.capacity)},
      {"limited_by", peak.ram.limited_by},
      {"peak_bytes", use.total()},
      {"peak_seconds", in_hundredths(peak.seconds)},
      {"parts", Map{{"ranks", use.ranks}, {"workers", use.workers}, {"others", use.others}, {"shared", use.shared}}},
      {"ranks", use.rank_count},
      {"workers", use.worker_count},
      {"file_bytes", use.file},
      {"swap_bytes", use.swap},
      {"least_free_bytes", or_null(recording.tightest.ram.free)},
      {"largest_process_bytes", std::max(recording.largest_process, recording.largest_sampled)},
      {"processes", largest_processes(peak)}};
}

Value shm_summary(const Recording& recording) {
  const Room& shm = recording.shm;
  if (!shm.capacity || !shm.free) return {};
  const int64_t used = std::max<int64_t>(*shm.capacity - *shm.free, recording.shm_before);
  return Map{{"capacity_bytes", *shm.capacity},
             {"peak_bytes", used},
             {"parts", Map{{"job", used - recording.shm_before}, {"other_programs", recording.shm_before}}}};
}

Map gpu_summary(const WatchedGpu& gpu) {
  const Counters& torch = gpu.torch;
  Map parts{{"job", gpu.peak_job()}};
  if (gpu.has_counters()) {
    parts = {{"allocated", torch.peak_allocated},
             {"cached", std::max<int64_t>(torch.peak_reserved - torch.peak_allocated, 0)},
             {"outside_torch", gpu.peak_job() - torch.peak_reserved}};
  }
  parts.push_back({"other_programs", gpu.peak.others});
  const auto counter = [&](int64_t bytes) { return gpu.has_counters() ? Value(bytes) : Value(); };
  return {{"index", gpu.index},
          {"name", gpu.name},
          {"capacity_bytes", or_null(gpu.capacity)},
          {"peak_bytes", gpu.peak_job() + gpu.peak.others},
          {"peak_job_bytes", gpu.peak_job()},
          {"peak_allocated_bytes", counter(torch.peak_allocated)},
          {"peak_reserved_bytes", counter(torch.peak_reserved)},
          {"parts", parts}};
}

List growth_summary(const Recording& recording) {
  List list;
  const auto add = [&](const char* limit, const std::string& what, const std::optional<Rise>& rise) {
    if (!rise) return;
    const auto left = rise->seconds_left();
    const std::string outlook = left ? text(" At that rate, what was free would last {}.", format_seconds(*left)) : "";
    list.emplace_back(Map{{"limit", limit},
                          {"bytes_per_second", static_cast<int64_t>(rise->bytes_per_second)},
                          {"seconds", in_hundredths(rise->seconds)},
                          {"seconds_left", left ? in_hundredths(*left) : Value()},
                          {"message", text("{}, up to the end.{}", rise->describe(what), outlook)}});
  };
  const double end = recording.last.seconds;
  add("host", "RAM", recording.ram_trend.rise_near(end));
  add("shm", "/dev/shm", recording.shm_trend.rise_near(end));
  for (const WatchedGpu& gpu : recording.gpus.all()) add("gpu", gpu.label(), gpu.rise_near(end));
  return list;
}

// The command's own words stand in where willfit could not read the job.
Map settings_summary(const Recording& recording) {
  const Command command = parse_command(recording.header.command);
  Map settings{{"program", join(command.program, " ")}};
  const auto add = [&](const Map& entries, const std::string& prefix) {
    for (const Value::Entry& entry : entries) settings.push_back({prefix + entry.key, entry.value});
  };
  add(recording.header.environment, "env.");
  if (recording.settings.empty()) {
    add(command.launcher_flags, "launcher.");
    add(command.flags, "");
  }
  add(recording.settings, "");
  return settings;
}

Value prediction_summary(const Recording& recording) {
  if (recording.prediction.is_null()) return {};
  const Fields check(recording.prediction);
  const Fields gpu = check.below("gpu");
  return Map{{"verdict", check.word("verdict")},
             {"peak_allocated_bytes", gpu.count("peak_allocated_bytes")},
             {"peak_reserved_bytes", gpu.count("peak_reserved_bytes")},
             {"peak_job_bytes", gpu.count("peak_total_bytes")},
             {"host_peak_bytes", check.below("host").count("peak_bytes")}};
}

List notes_summary(const Recording& recording) {
  List notes(recording.notes.begin(), recording.notes.end());
  if (std::ranges::any_of(recording.gpus.all(), &WatchedGpu::is_inferred)) {
    notes.emplace_back(
        "The driver does not say what each process holds, as in a container or under WSL. The job's part of a card "
        "is taken to be the rise since it began.");
  }
  const int64_t unseen = recording.largest_process - recording.largest_sampled;
  if (unseen > std::max(64 * MiB, recording.largest_sampled / 20)) {
    notes.emplace_back(text("Between two samples, one process reached {} with the files that it maps.",
                            format_bytes(recording.largest_process)));
  }
  for (const CardFailure& failure : recording.card_failures) {
    const std::string saved = failure.snapshot.empty() ? "" : text(" Its snapshot is {}", failure.snapshot);
    notes.emplace_back(text("After {}, torch could not get {} on GPU {}.{}", format_seconds(failure.seconds),
                            format_bytes(failure.requested), failure.gpu, saved));
  }
  if (!recording.why_no_prediction.empty() && recording.gpus.fullest()) {
    notes.emplace_back("No prediction: " + recording.why_no_prediction);
  }
  return notes;
}

}  // namespace

Value summarize(const Recording& recording) {
  List gpus;
  for (const WatchedGpu& gpu : recording.gpus.all()) {
    if (gpu.peak_job() > 0) gpus.emplace_back(gpu_summary(gpu));
  }
  const HostUse& busiest = recording.busiest.use;
  const auto& ending = recording.ending;
  const auto& command = recording.header.command;
  return Map{{"node", recording.header.node},
             {"files", List(recording.files.begin(), recording.files.end())},
             {"command", List(command.begin(), command.end())},
             {"outcome", recording.outcome()},
             {"status", ending ? Value(ending->status) : Value()},
             {"seconds", in_hundredths(recording.duration())},
             {"duration", format_seconds(recording.duration())},
             {"ranks", std::max(busiest.rank_count, recording.peak.use.rank_count)},
             {"workers", busiest.worker_count},
             {"host", host_summary(recording)},
             {"shm", shm_summary(recording)},
             {"gpus", gpus},
             {"predicted", prediction_summary(recording)},
             {"growth", growth_summary(recording)},
             {"settings", settings_summary(recording)},
             {"versions", recording.versions},
             {"notes", notes_summary(recording)},
             {"timeline", recording.timeline.to_value()}};
}

}  // namespace willfit::recordings
