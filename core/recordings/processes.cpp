#include "recordings/processes.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace willfit::recordings {
namespace {

constexpr size_t most_processes = 8192;
constexpr int deepest_tree = 64;  // a damaged file may have a loop

bool mentions(const Process& process, std::string_view piece) {
  return process.command.find(piece) != std::string::npos;
}

// torch/utils/data/_utils/worker.py gives this name, from release 2.4 on.
bool is_named_worker(const Process& process) { return process.name == "pt_data_worker"; }

bool is_fork_server(const Process& process) {
  return !process.forked && mentions(process, "multiprocessing.forkserver");
}

bool is_housekeeping(const Process& process) {
  return is_fork_server(process) || mentions(process, "multiprocessing.resource_tracker") ||
         mentions(process, "compile_worker") || mentions(process, "torch_shm_manager");
}

// A child of Python's multiprocessing, by any start method.
bool is_python_child(const Process& process) {
  if (is_housekeeping(process)) return false;
  const std::string program = process.command.substr(0, process.command.find(' '));
  return mentions(process, "multiprocessing.spawn") || (process.forked && program.find("python") != std::string::npos);
}

}  // namespace

int64_t Process::private_bytes() const {
  return std::max<int64_t>(anonymous - inherited.value_or(0), 0) + kept_for_forks;
}

std::string Process::describe() const {
  if (role == Role::worker) return text("a data worker (pid {})", pid);
  return role == Role::rank && rank ? text("rank {} (pid {})", *rank, pid) : text("{} (pid {})", name, pid);
}

void ProcessTree::describe(const Fields& record) {
  const int64_t pid = record.count("pid");
  if (processes_.size() >= most_processes && !processes_.contains(pid)) return;
  Process& process = processes_[pid];
  process.pid = pid;
  process.parent = record.count("parent");
  process.name = record.word("name");
  process.command = join(record.words("command"), " ");
  process.rank = record.maybe("rank");
  process.task = record.maybe("task");
  process.forked = record.flag("forked");
  if (!process.forked) process.inherited.reset();
}

void ProcessTree::note_gpu_use(int64_t pid) {
  if (const auto found = processes_.find(pid); found != processes_.end()) found->second.uses_gpu = true;
}

const Process* ProcessTree::find(int64_t pid) const {
  const auto found = processes_.find(pid);
  return found == processes_.end() ? nullptr : &found->second;
}

Process* ProcessTree::parent_of(const Process& process) {
  const auto found = processes_.find(process.parent);
  return found == processes_.end() || process.parent == process.pid ? nullptr : &found->second;
}

// The process whose memory a fork began with.
Process& ProcessTree::origin_of(Process& process) {
  Process* origin = &process;
  for (int depth = 0; depth < deepest_tree && origin->forked && parent_of(*origin); ++depth)
    origin = parent_of(*origin);
  return *origin;
}

// A fork is charged the pages that it alone maps, and its origin all the rest: ending a worker frees just its charge.
void ProcessTree::take_shares(const std::vector<std::vector<int64_t>>& rows) {
  std::map<int64_t, int64_t> uncharged;  // by origin
  for (const auto& row : rows) {
    const auto found = processes_.find(row[0]);
    if (found == processes_.end()) continue;
    Process& process = found->second;
    const int64_t anonymous_share = row[1];
    process.shared_share = row[2];
    process.file_share = row[3];
    const Process& origin = origin_of(process);
    // Its unshared pages include shared memory that no one else maps. Any other page counts at most half in its share.
    const int64_t shared_alone = std::max<int64_t>(2 * process.shared_share - process.shared, 0);
    const int64_t own =
        &origin == &process ? process.anonymous : std::clamp<int64_t>(row[4] - shared_alone, 0, anonymous_share);
    if (process.forked) process.inherited = process.anonymous - std::min(own, process.anonymous);
    int64_t& rest = uncharged[origin.pid];
    rest = std::min(rest + anonymous_share - own, int64_t{1} << 47);
  }
  for (const auto& [pid, bytes] : uncharged) processes_[pid].kept_for_forks = std::max<int64_t>(bytes, 0);
  machine_shared_then_ = machine_shared_;
}

void ProcessTree::settle_forks() {
  std::set<int64_t> origins;
  for (auto& [pid, process] : processes_) {
    const Process* parent = parent_of(process);
    if (!process.forked || !parent) continue;
    if (!process.inherited) process.inherited = std::min(process.anonymous, parent->anonymous);
    origins.insert(origin_of(process).pid);
  }
  for (auto& [pid, process] : processes_) {
    if (!origins.contains(pid)) process.kept_for_forks = 0;
  }
}

void ProcessTree::find_leaders() {
  for (auto& [pid, process] : processes_) {
    Process* parent = parent_of(process);
    if (parent && is_fork_server(*parent)) parent = parent_of(*parent);
    if (parent && is_named_worker(process) && !is_named_worker(*parent)) parent->leads = true;
  }
}

// A rank uses a GPU or has data workers. Until one does, it is the largest process with its RANK, or of the whole job.
void ProcessTree::assign_roles() {
  std::map<std::optional<int64_t>, Process*> best;  // by RANK
  const auto is_sure = [](const Process& process) { return process.leads || process.uses_gpu; };
  const bool by_rank = std::ranges::any_of(processes_, [](const auto& entry) { return entry.second.rank.has_value(); });
  bool has_ranks = false;
  for (auto& [pid, process] : processes_) {
    const bool is_worker = is_named_worker(process) || (is_python_child(process) && !is_sure(process));
    process.role = is_worker ? Role::worker : is_sure(process) ? Role::rank : Role::other;
    if (is_worker || is_housekeeping(process)) continue;
    const std::optional<int64_t> number = by_rank ? process.rank : process.task;
    has_ranks = has_ranks || is_sure(process) || number;
    Process*& rival = best[number];
    if (!rival || std::pair(is_sure(process), process.anonymous) > std::pair(is_sure(*rival), rival->anonymous)) {
      rival = &process;
    }
  }
  for (const auto& [rank, process] : best) {
    if (rank || !has_ranks) process->role = Role::rank;
  }
}

std::vector<Process> ProcessTree::update(const Fields& sample) {
  std::vector<Process> gone;
  for (const int64_t pid : sample.counts("gone")) {
    if (const auto entry = processes_.extract(pid)) gone.push_back(std::move(entry.mapped()));
  }
  for (const auto& row : sample.rows("resident", 5)) {
    const auto found = processes_.find(row[0]);
    if (found == processes_.end()) continue;
    Process& process = found->second;
    process.anonymous = row[1];
    process.shared = row[2];
    process.file = row[3];
    process.swap = row[4];
  }
  machine_shared_ = sample.below("ram").count("shared_bytes");
  if (sample.has("shares")) take_shares(sample.rows("shares", 5));
  settle_forks();
  find_leaders();
  assign_roles();
  return gone;
}

HostUse ProcessTree::use() const {
  HostUse use;
  int64_t most_shared = 0;
  int64_t all_shared = 0;
  int64_t most_file = 0;
  for (const auto& [pid, process] : processes_) {
    const bool is_worker = process.role == Role::worker;
    (is_worker ? use.workers : process.role == Role::rank ? use.ranks : use.others) += process.private_bytes();
    use.rank_count += process.role == Role::rank;
    use.worker_count += is_worker;
    use.named_workers += is_named_worker(process);
    use.forked_workers += is_worker && process.forked && !mentions(process, "multiprocessing.forkserver");
    use.shared += process.shared_share;
    use.file += process.file_share;
    use.swap += process.swap;
    most_shared = std::max(most_shared, process.shared);
    all_shared += process.shared;
    most_file = std::max(most_file, process.file);
  }
  // A process that maps more shared memory may only have touched another's, so the machine's count decides.
  const int64_t rise = machine_shared_ - machine_shared_then_.value_or(machine_shared_);
  use.shared = std::clamp(use.shared + rise, most_shared, all_shared);
  use.file = std::max(use.file, most_file);
  return use;
}

}  // namespace willfit::recordings
