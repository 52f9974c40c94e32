#include "diagnose/recording_rules.h"

#include <algorithm>
#include <tuple>

#include "base/bytes.h"
#include "base/text.h"
#include "recordings/last_moments.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

using recordings::counted;
using recordings::format_seconds;
using recordings::Recording;
using recordings::Shown;

constexpr std::string_view exception_label = "the job's exception";

std::string source_of(const Recording& node) { return node.files.empty() ? "the run" : node.files.front(); }

class RecordingRules {
 public:
  RecordingRules(const Recording& node, Diagnosis& diagnosis) : node_(node), diagnosis_(diagnosis) {}

  void explain() {
    const Shown shown = shown_by(node_);
    // A cause that a log or an exception names outright stands, unless the kernel says otherwise.
    const bool is_open = diagnosis_.message.empty() || (!diagnosis_.settled && diagnosis_.limit != Limit::gpu);
    if (shown == Shown::kernel_killed || (shown == Shown::ram_short && (is_open || diagnosis_.limit == Limit::host))) {
      blame_ram();
    } else if (diagnosis_.limit == Limit::shm || (is_open && (shown == Shown::shm_full || had_bus_error(node_)))) {
      blame_shm();
    } else if (diagnosis_.limit == Limit::gpu || (is_open && shown == Shown::card_full)) {
      blame_card();
    } else if (shown == Shown::stopped && is_open) {
      blame_outside();
    } else if (shown == Shown::killed && (is_open || is_own_exception())) {
      blame_killer();
    } else if (diagnosis_.message.empty()) {
      shown == Shown::failed ? clear_memory() : look_ahead(shown);
    } else {
      tell_of_ram();
    }
  }

 private:
  bool is_own_exception() const { return diagnosis_.where.starts_with(exception_label); }
  void tell(const std::string& fact) { diagnosis_.evidence.push_back(fact); }

  // What a log says of the failure stays, if it is about the same limit.
  void take_over(Limit limit) {
    if (diagnosis_.limit != limit || diagnosis_.message.empty()) {
      diagnosis_.cause = Cause::unknown;
      diagnosis_.settled = false;
      diagnosis_.alternatives.clear();
      diagnosis_.advice.clear();
      diagnosis_.evidence.clear();
      diagnosis_.failed_bytes.reset();
      diagnosis_.tensor.reset();
      diagnosis_.limit = limit;
    }
    if (!diagnosis_.message.empty()) return;
    diagnosis_.message = text("{} after {}", node_.outcome(), format_seconds(node_.duration()));
    diagnosis_.where = source_of(node_);
  }

  void tell_of_ram() {
    const recordings::Room& ram = node_.tightest.ram;
    if (!ram.capacity || !ram.free || node_.peak.use.total() == 0) return;
    const char* limit = ram.limited_by == "cgroup" ? "its cgroup's" : ram.limited_by == "option" ? "the given" : "its";
    tell(text("On {} the job held at most {} of RAM. Of {} {}, the least seen free was {}.", node_.header.node,
              format_bytes(node_.peak.use.total()), limit, format_bytes(*ram.capacity), format_bytes(*ram.free)));
  }

  void tell_of_kill(const recordings::Kill& kill) {
    const auto victim = std::ranges::max_element(kill.gone, {}, &recordings::Process::private_bytes);
    const std::string loss = victim == kill.gone.end() ? "the job ended"
                                                       : text("{} ended, last seen with {}", victim->describe(),
                                                              format_bytes(victim->private_bytes()));
    tell(text("After {}, the kernel counted a kill for want of RAM {}, and {}.", format_seconds(kill.seconds),
              kill.in_cgroup ? "in the job's cgroup" : "on the machine", loss));
  }

  bool is_offloading() const {
    const recordings::Fields host = recordings::Fields(node_.prediction).below("host");
    return host.below("parts").count("optimizer") > host.count("peak_bytes") / 3;
  }

  // What filled the RAM: by who held it, and how it came.
  void name_ram_cause(bool is_sure) {
    const recordings::HostUse& use = node_.peak.use;
    const auto rise = node_.ram_trend.rise_near(node_.peak.seconds);
    if (rise) tell(rise->describe("RAM") + ", up to its peak.");
    const bool may_be_loading = !node_.versions.empty() && node_.busiest.use.named_workers == 0 &&
                                node_.peak.seconds < recordings::longest_loading;
    if (use.workers + (use.worker_count > 0 ? use.shared : 0) > use.total() / 2) {
      tell(text("At the peak, {} held {}, or {} each.{}", counted(use.worker_count, "data worker"),
                format_bytes(use.workers), format_bytes(use.workers / use.worker_count),
                use.forked_workers > 0 ? "" : " They were spawned, so each has its own copy of the data set."));
      is_sure ? diagnosis_.settle(Cause::host_dataloader) : diagnosis_.suspect(Cause::host_dataloader);
      if (rise) diagnosis_.allow({Cause::leak});
    } else if (is_offloading() && !(rise && rise->is_long())) {
      diagnosis_.suspect(Cause::host_offload);
    } else if (rise && may_be_loading) {
      diagnosis_.suspect(Cause::host_load);
      diagnosis_.allow({Cause::host_offload, Cause::leak});
    } else if (rise) {
      is_sure && rise->is_long() ? diagnosis_.settle(Cause::leak) : diagnosis_.suspect(Cause::leak);
      if (!diagnosis_.settled) diagnosis_.allow({Cause::host_load});
    } else if (diagnosis_.cause == Cause::unknown || diagnosis_.cause == Cause::host) {
      is_sure ? diagnosis_.settle(Cause::host) : diagnosis_.suspect(Cause::host);
    }
  }

  void blame_ram() {
    if (diagnosis_.limit != Limit::host) diagnosis_.message.clear();  // it tells only of what followed
    take_over(Limit::host);
    const recordings::Kill* kill = own_kill(node_);
    if (kill) tell_of_kill(*kill);
    if (!kill && node_.is_cut_off()) tell("The recording stops short, as it does when a whole container is killed.");
    tell_of_ram();
    const recordings::Room& ram = node_.tightest.ram;
    const int64_t others = ram.capacity.value_or(0) - ram.free.value_or(0) - node_.tightest.use.total();
    if (others > ram.capacity.value_or(0) / 2) {
      tell(text("Other programs, or files in a tmpfs such as /dev/shm, held {} of it.", format_bytes(others)));
    }
    name_ram_cause(kill != nullptr);
    std::erase(diagnosis_.alternatives, Cause::host);
    std::erase(diagnosis_.alternatives, Cause::not_memory);
    if (!kill) diagnosis_.allow({Cause::not_memory});
  }

  void blame_shm() {
    const bool was_named = diagnosis_.limit == Limit::shm;
    take_over(Limit::shm);
    const recordings::Room& shm = node_.shm;
    if (shm.capacity && shm.free) {
      tell(text("Of the {} of /dev/shm, the least seen free was {}.", format_bytes(*shm.capacity),
                format_bytes(*shm.free)));
    }
    if (filled_shm(node_) && (was_named || had_bus_error(node_))) {
      diagnosis_.settle(Cause::shared_memory);
    } else if (!was_named) {
      if (had_bus_error(node_))
        tell("A bus error comes of a write to a full /dev/shm, or of a mapped file that was cut short.");
      const bool is_likely = filled_shm(node_) || shm.free.value_or(0) < GiB;
      diagnosis_.suspect(is_likely ? Cause::not_memory : Cause::shared_memory);
      diagnosis_.suspect(is_likely ? Cause::shared_memory : Cause::not_memory);
      if (!is_likely) diagnosis_.limit = Limit::none;
    }
  }

  void blame_card() {
    const recordings::WatchedGpu* gpu = full_card(node_) ? full_card(node_) : node_.gpus.fullest();
    if (!gpu) return;
    take_over(Limit::gpu);
    if (!diagnosis_.failed_bytes && !node_.card_failures.empty()) {
      diagnosis_.failed_bytes = node_.card_failures.back().requested;
    }
    const int64_t capacity = gpu->capacity.value_or(0);
    tell(text("On {} of {}, the job held up to {} and other programs {}.", gpu->label(), node_.header.node,
              format_bytes(gpu->peak_job()), format_bytes(gpu->peak.others)));
    const bool has_idle_card = std::ranges::any_of(
        node_.gpus.all(), [&](const recordings::WatchedGpu& other) { return other.peak.total() < capacity / 20; });
    const auto rise = gpu->rise_near(node_.last.seconds);
    if (rise) tell(rise->describe(gpu->label()) + ", up to the end.");
    if (rise && rise->is_long() && diagnosis_.cause != Cause::eval_accumulation) {
      diagnosis_.suspect(Cause::leak);
    } else if (gpu->peak.processes > 1 && has_idle_card) {
      tell(text("{} of the job's processes used that card, while another card was idle.", gpu->peak.processes));
      diagnosis_.suspect(Cause::placement);
    } else if (capacity > 0 && gpu->peak.others > capacity / 4 && diagnosis_.cause != Cause::other_process) {
      diagnosis_.suspect(Cause::other_process);
    }
    if (rise) diagnosis_.allow({Cause::leak});
  }

  void blame_outside() {
    take_over(Limit::none);
    const std::string signal = node_.ending ? node_.ending->stopped_by : "";
    tell(
        text("The job was sent {} from outside: by a user, or by a scheduler at a time limit or an eviction.", signal));
    diagnosis_.settle(Cause::not_memory);
    tell_of_growth();
  }

  void blame_killer() {
    take_over(Limit::none);
    tell_of_ram();
    tell_of_growth();
    if (!node_.cgroup_kills && !node_.machine_kills) {
      tell(
          "The kernel's count of kills for want of RAM cannot be read there, and one large request could still do it.");
      diagnosis_.allow({Cause::host, Cause::not_memory});
      return;
    }
    tell(
        "The kernel counted no kill of this job for want of RAM. So a program sent the SIGKILL: a user, a scheduler, "
        "or "
        "a monitor with a limit of its own, such as Ray's or earlyoom.");
    diagnosis_.suspect(Cause::not_memory);
    diagnosis_.allow({Cause::host});
  }

  void clear_memory() {
    take_over(Limit::none);
    tell_of_ram();
    tell_of_growth();
    tell("No limit was seen to be reached. The job's own output may say more: give it to willfit why.");
    const recordings::WatchedGpu* gpu = node_.gpus.fullest();
    // Without torch's word, a large request that a card refused leaves no trace.
    gpu && !gpu->has_counters() ? diagnosis_.allow({Cause::not_memory}) : diagnosis_.suspect(Cause::not_memory);
  }

  // Gives back the limit that the last of them is heading for.
  Limit tell_of_growth() {
    Limit limit = Limit::none;
    const Value summary = summarize(node_);
    for (const Value& item : recordings::Fields(summary).list("growth")) {
      const recordings::Fields rise(item);
      tell(rise.word("message"));
      limit = rise.word("limit") == "gpu" ? Limit::gpu : rise.word("limit") == "shm" ? Limit::shm : Limit::host;
    }
    return limit;
  }

  void look_ahead(Shown shown) {
    tell(shown == Shown::cut_off ? text("{} stops after {}, with no end. The job is still running, or the watcher was "
                                        "killed or could not write.",
                                        source_of(node_), format_seconds(node_.duration()))
                                 : text("The job ended well, after {}.", format_seconds(node_.duration())));
    if (const recordings::Kill* kill = own_kill(node_)) tell_of_kill(*kill);
    tell_of_ram();
    if (const Limit limit = tell_of_growth(); limit != Limit::none) {
      diagnosis_.suspect(Cause::leak);
      diagnosis_.limit = limit;
    }
  }

  const Recording& node_;
  Diagnosis& diagnosis_;
};

}  // namespace

void add_exceptions(const Recordings& nodes, Log& log) {
  std::vector<std::tuple<double, std::string, std::string>> all;
  for (const Recording* node : nodes) {
    if (!has_failed(*node)) continue;  // it got over them
    for (const recordings::Exception& exception : node->exceptions) {
      const std::string place = node->files.empty() ? "" : " in " + node->files.front();
      all.emplace_back(node->header.time + exception.seconds, place, exception.text);
    }
  }
  std::ranges::sort(all);
  for (const auto& [time, place, words] : all) log.add(std::string(exception_label) + place, {{.bytes = words}});
}

void explain_recordings(const Recordings& nodes, Diagnosis& diagnosis) {
  if (nodes.empty()) return;
  const Recordings ordered = by_what_they_show(nodes);
  RecordingRules(*ordered.front(), diagnosis).explain();
  // The line within an exception is no line of the file.
  if (diagnosis.where.starts_with(exception_label))
    diagnosis.where = diagnosis.where.substr(0, diagnosis.where.rfind(':'));
  for (const Recording* node : ordered) diagnosis.recordings.push_back(summarize(*node));
}

void follow_up_recordings(const Recordings& nodes, Diagnosis& diagnosis) {
  if (nodes.empty()) return;
  const Recording& node = *by_what_they_show(nodes).front();
  auto& commands = diagnosis.collect_next;
  const auto drop = [&](std::string_view piece) {
    return std::erase_if(commands, [&](const std::string& line) { return line.find(piece) != std::string::npos; }) > 0;
  };
  std::vector<std::string> words(node.header.command.size());
  std::ranges::transform(node.header.command, words.begin(), shell_word);
  const std::string command = join(words, " ");
  drop("watch ");
  if (node.machine_kills) drop("dmesg");
  if (!has_failed(node)) drop("tee run.log");
  const bool wants_stacks = drop("_record_memory_history");
  drop("_dump_snapshot");
  if (drop("willfit why LOG") && !node.files.empty() && node.gpus.fullest()) {
    commands.push_back(text("willfit why {} -- {}", shell_word(node.files.front()), command));
  }
  if (wants_stacks) commands.push_back(text("willfit watch --stacks -- {}  # then: willfit why SNAPSHOT", command));
}

}  // namespace willfit
