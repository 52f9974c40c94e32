#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "recordings/fields.h"

namespace willfit::recordings {

enum class Role : uint8_t { rank, worker, other };

// The RAM that a job's processes hold at one moment, with each page counted once.
struct HostUse {
  int64_t ranks = 0;  // these three are private memory, by role
  int64_t workers = 0;
  int64_t others = 0;
  int64_t shared = 0;
  int64_t file = 0;  // the kernel can drop these pages, so they are not part of the total
  int64_t swap = 0;
  int64_t rank_count = 0;
  int64_t worker_count = 0;
  int64_t named_workers = 0;  // those that torch itself calls data workers
  int64_t forked_workers = 0;

  int64_t total() const { return ranks + workers + others + shared; }
};

struct Process {
  int64_t pid = 0;
  int64_t parent = 0;
  std::string name;
  std::string command;
  std::optional<int64_t> rank;  // RANK
  std::optional<int64_t> task;  // of Slurm or MPI, which is a rank unless it launches some
  bool forked = false;          // and has run no other program since
  bool uses_gpu = false;
  bool leads = false;  // it has had data workers
  Role role = Role::other;

  // Resident bytes. A page that several processes map is in each one's figure.
  int64_t anonymous = 0;
  int64_t shared = 0;
  int64_t file = 0;
  int64_t swap = 0;

  // From the last reading of the page tables.
  std::optional<int64_t> inherited;  // of `anonymous`, what a fork does not hold alone
  int64_t kept_for_forks = 0;        // pages that its forks share, and that it no longer maps itself
  int64_t shared_share = 0;
  int64_t file_share = 0;

  int64_t private_bytes() const;
  // "rank 3 (pid 4711)" or "data worker (pid 4712)".
  std::string describe() const;
};

// The living processes of a job on one node.
//
// The kernel's resident counts are cheap and count shared pages many times. Its proportional counts are right, and take
// a walk of the page tables, so a recording has them only now and then. In between they move with the cheap ones.
class ProcessTree {
 public:
  void describe(const Fields& record);
  void note_gpu_use(int64_t pid);
  // Gives back the processes that have gone since the sample before.
  std::vector<Process> update(const Fields& sample);

  const Process* find(int64_t pid) const;
  const std::map<int64_t, Process>& all() const { return processes_; }
  HostUse use() const;

 private:
  Process* parent_of(const Process& process);
  Process& origin_of(Process& process);
  void take_shares(const std::vector<std::vector<int64_t>>& rows);
  void settle_forks();
  void find_leaders();
  void assign_roles();

  std::map<int64_t, Process> processes_;
  int64_t machine_shared_ = 0;
  std::optional<int64_t> machine_shared_then_;  // at the last reading of the page tables
};

}  // namespace willfit::recordings
