#include "recordings/recording.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "base/bytes.h"
#include "base/text.h"
#include "diagnose/why.h"
#include "recordings/runs.h"
#include "testing/fake_sources.h"

namespace willfit::recordings {
namespace {

using ::testing::HasSubstr;
using List = Value::List;
using Map = Value::Map;

// A node with 64 GiB in its cgroup and two cards of 24 GiB, whose job is played second by second.
struct PlayedNode {
  Recording recording;
  std::map<int64_t, int64_t> anonymous;
  int64_t kills = 0;
  int64_t shm_free = 64 * MiB;
  double time = 0;
  List gone;
  std::vector<std::string> warnings;

  explicit PlayedNode(const char* name = "n0") {
    recording.add(Map{{"willfit_recording", 1}, {"node", name}});
    recording.files = {name};
    const auto card = [](int index) { return Map{{"index", index}, {"name", "L4"}, {"capacity_bytes", 24 * GiB}}; };
    add("cards", {{"cards", List{card(0), card(1)}}});
  }

  void add(const char* type, Map fields) {
    fields.push_back({"type", type});
    fields.push_back({"time", time});
    for (const std::string& warning : recording.add(fields)) warnings.push_back(warning);
  }

  void start(int pid, int parent, const char* name, const char* command, int64_t bytes, Map more = {}) {
    more.insert(more.end(), {{"pid", pid}, {"parent", parent}, {"name", name}, {"command", List{command}}});
    add("process", more);
    anonymous[pid] = bytes;
  }

  void stop(int pid) {
    anonymous.erase(pid);
    gone.emplace_back(pid);
  }

  void sample(Map more = {}) {
    ++time;
    List rows;
    int64_t used = 0;
    for (const auto& [pid, bytes] : anonymous) {
      rows.emplace_back(List{pid, bytes, 0, 0, 0});
      used += bytes;
    }
    more.insert(more.end(),
                {{"resident", rows},
                 {"gone", std::exchange(gone, {})},
                 {"ram", Map{{"capacity_bytes", 64 * GiB}, {"free_bytes", std::max<int64_t>(64 * GiB - used, 0)}}},
                 {"shm", Map{{"capacity_bytes", 64 * MiB}, {"free_bytes", shm_free}}},
                 {"oom_kills", Map{{"cgroup", kills}, {"machine", kills}}}});
    add("sample", more);
  }

  void play(int seconds, const std::function<int64_t(int)>& bytes) {
    start(1, 0, "python", "python train.py", 0);
    for (int second = 0; second < seconds; ++second) {
      anonymous[1] = bytes(second);
      sample();
    }
  }

  void end(int status) { add("end", {{"status", status}}); }

  void be_killed(int pid, int status) {
    ++kills;
    stop(pid);
    sample();
    end(status);
  }

  Role role(int pid) const { return recording.processes.find(pid)->role; }
};

Diagnosis why_of(const Recordings& nodes) {
  Remains remains{.recordings = nodes};
  add_exceptions(nodes, remains.log);
  testing::FakeSources sources;
  return why(remains, {}, sources);
}

Map forked() { return {{"forked", true}}; }

TEST(RecordedProcesses, RanksAndWorkersAreToldFromTheRest) {
  PlayedNode node;
  node.start(1, 0, "pt_elastic", "python torchrun", 9 * GiB, {{"task", 1}});
  node.start(2, 1, "bash", "bash wrapper.sh", MiB, {{"rank", 0}});
  node.start(3, 2, "python", "python train.py", GiB, {{"rank", 0}});
  node.start(4, 3, "python", "python -c from multiprocessing.spawn import spawn_main", 2 * GiB, {{"rank", 0}});
  node.start(5, 3, "python", "python -c from multiprocessing.resource_tracker import main", MiB, {{"rank", 0}});
  node.start(6, 3, "python", "python _inductor/compile_worker/__main__.py", MiB, forked());
  node.sample();
  for (const int pid : {1, 2, 5, 6}) EXPECT_EQ(node.role(pid), Role::other) << pid;
  EXPECT_EQ(node.role(3), Role::rank);
  EXPECT_EQ(node.role(4), Role::worker);
}

TEST(RecordedProcesses, ASpawnedProcessWithWorkersOfItsOwnIsARank) {
  PlayedNode node;
  node.start(1, 0, "python", "python train.py", 2 * GiB);
  node.start(2, 1, "python", "python -c from multiprocessing.spawn import spawn_main", GiB);
  node.start(3, 2, "python", "python -c from multiprocessing.forkserver import main", MiB);
  node.start(4, 3, "pt_data_worker", "python -c from multiprocessing.forkserver import main", GiB, forked());
  node.sample();
  EXPECT_THAT((std::vector{node.role(1), node.role(2), node.role(3), node.role(4)}),
              ::testing::ElementsAre(Role::other, Role::rank, Role::other, Role::worker));
}

TEST(RecordedProcesses, AForkIsChargedWhatItAloneHolds) {
  PlayedNode node;
  node.start(1, 0, "python", "python", 9 * GiB);
  for (const int pid : {2, 3}) node.start(pid, 1, "pt_data_worker", "python", 9 * GiB, forked());
  node.sample();
  EXPECT_EQ(node.recording.processes.use().total(), 9 * GiB);

  // Each has now copied 1 GiB, and all three still share 6. The parent has rewritten 2 that the forks still share.
  const auto share = [](int pid, int gib, int alone) { return List{pid, gib * GiB, 0, 0, alone * GiB}; };
  node.sample({{"shares", List{share(1, 5, 3), share(2, 4, 1), share(3, 4, 1)}}});
  EXPECT_EQ(node.recording.processes.use().workers, 2 * GiB);
  EXPECT_EQ(node.recording.processes.use().total(), 13 * GiB);

  node.anonymous[2] += GiB;
  node.sample();
  EXPECT_EQ(node.recording.processes.use().workers, 3 * GiB);
  node.stop(2);
  node.stop(3);
  node.sample();
  EXPECT_EQ(node.recording.processes.use().total(), 9 * GiB);
}

TEST(RecordedProcesses, TheCopyThatStartsAWorkerIsInThePeakAndNotInItsCost) {
  PlayedNode node;
  node.start(2, 1, "pt_data_worker", "python", GiB);
  node.play(6, [](int second) { return second == 0 ? 3 * GiB : GiB; });
  EXPECT_EQ(node.recording.peak.use.total(), 4 * GiB);
  EXPECT_EQ(node.recording.busiest.bytes, 2 * GiB);
}

TEST(RecordedGrowth, ASlowLeakUnderLargeSwingsIsWarnedOfHoursAhead) {
  PlayedNode node;
  node.play(3000, [](int second) { return 8 * GiB + 2 * MiB * second + (second % 7) * GiB; });
  ASSERT_EQ(node.warnings.size(), 1U);
  EXPECT_THAT(node.warnings[0], HasSubstr("If that goes on, its 64.0 GiB run out in about 7."));
  EXPECT_NEAR(node.recording.ram_trend.rise_near(node.time).value_or(Rise{}).bytes_per_second, 2 * MiB, 0.1 * MiB);
}

TEST(RecordedGrowth, LoadingWarmingUpAndSwingingAreNoLeak) {
  const std::vector<std::function<int64_t(int)>> healthy{
      [](int second) { return 200 * MiB * std::min(second, 100); },
      [](int second) { return from_gib(30 - 30 * std::exp(-second / 60.0)); },
      [](int second) { return 8 * GiB + 100 * MiB * (second % 90); },
      [](int second) { return (second < 700 ? 8 : 40) * GiB; },
  };
  for (const auto& bytes : healthy) {
    PlayedNode node;
    node.play(1500, bytes);
    EXPECT_THAT(node.warnings, ::testing::IsEmpty());
    EXPECT_FALSE(node.recording.ram_trend.rise_near(node.time));
  }
}

TEST(RecordedGrowth, ACardWarnsOfALeakBetweenStepsAndNotOfWeightsThatLoad) {
  for (const int64_t step_bytes : {int64_t{0}, 8 * GiB}) {
    PlayedNode node;
    node.start(1, 0, "python", "python", GiB);
    for (int64_t held = 0; held < 15 * GiB; held += 512 * MiB) {
      const int64_t peak = held + step_bytes;
      node.add("torch", {{"pid", 1},
                         {"card", "1"},
                         {"allocated_bytes", held},
                         {"peak_allocated_bytes", peak},
                         {"reserved_bytes", peak},
                         {"peak_reserved_bytes", peak}});
      node.sample({{"gpus", List{Value(Map{{"index", 1}, {"used_bytes", peak}})}}});
    }
    EXPECT_EQ(join(node.warnings, "").starts_with("GPU 1 grew by 512 MiB a second"), step_bytes > 0);
  }
}

TEST(RecordedGrowth, TheTimelineKeepsASpikeOfOneSample) {
  PlayedNode node;
  node.play(2000, [](int second) { return second == 333 ? 5 * GiB : GiB; });
  const Value timeline = node.recording.timeline.to_value();
  const auto ranks = Fields(timeline).below("host").counts("ranks");
  EXPECT_LE(ranks.size(), 240U);
  EXPECT_EQ(std::ranges::count(ranks, 5 * GiB), 1);
}

TEST(WhyOfRecordings, WorkersThatHoldMostAreTheCauseOfTheKernelsKill) {
  PlayedNode node;
  node.start(1, 0, "python", "python", 4 * GiB);
  for (const int pid : {2, 3, 4}) node.start(pid, 1, "pt_data_worker", "python", 19 * GiB);
  node.sample();
  node.be_killed(3, 1);
  const Diagnosis found = why_of({&node.recording});
  EXPECT_EQ(std::pair(found.cause, found.settled), std::pair(Cause::host_dataloader, true));
  EXPECT_THAT(join(found.evidence, " "), HasSubstr("a data worker (pid 3) ended, last seen with 19.0 GiB"));
}

TEST(WhyOfRecordings, ALongRiseIsALeakAndAShortOneUnderTorchIsLoading) {
  for (const auto& [seconds, cause] : {std::pair(1200, Cause::leak), {60, Cause::host_load}}) {
    PlayedNode node;
    node.add("versions", {{"versions", Map{{"torch", "2.9.0"}}}});
    node.play(seconds, [whole = seconds](int second) { return 63 * GiB / whole * second; });
    node.be_killed(1, 137);
    EXPECT_EQ(why_of({&node.recording}).cause, cause);
  }
}

TEST(WhyOfRecordings, ARecordingThatStopsAtTheLimitIsAKilledContainer) {
  for (const auto& [bytes, limit] : {std::pair(63 * GiB, Limit::host), {GiB, Limit::none}}) {
    PlayedNode node;
    node.play(5, [held = bytes](int) { return held; });
    EXPECT_EQ(why_of({&node.recording}).limit, limit);
  }
}

TEST(WhyOfRecordings, AKillOfAnotherProgramIsNotTheJobs) {
  PlayedNode node;
  node.play(5, [](int) { return GiB; });
  ++node.kills;
  node.play(60, [](int) { return GiB; });
  node.stop(1);
  node.sample();
  node.end(137);
  EXPECT_EQ(why_of({&node.recording}).cause, Cause::not_memory);
}

TEST(WhyOfRecordings, ABusErrorWithAFullShm) {
  PlayedNode node;
  node.shm_free = 0;
  node.play(3, [](int) { return GiB; });
  node.end(135);
  const Diagnosis found = why_of({&node.recording});
  EXPECT_EQ(std::pair(found.cause, found.settled), std::pair(Cause::shared_memory, true));
}

TEST(WhyOfRecordings, TheCardsProcessesTellPiledRanksFromAnotherProgram) {
  for (const auto& [second_pid, cause] : {std::pair(2, Cause::placement), {99, Cause::other_process}}) {
    PlayedNode node;
    for (const int pid : {1, 2}) node.start(pid, 0, "python", "python", GiB);
    const List processes{List{1, 12 * GiB}, List{second_pid, 11 * GiB}};
    node.sample({{"gpus", List{Value(Map{{"index", 0}, {"used_bytes", 23 * GiB}, {"processes", processes}})}}});
    node.add("oom", {{"card", "0"}, {"requested_bytes", 2 * GiB}});
    node.end(1);
    const Diagnosis found = why_of({&node.recording});
    EXPECT_EQ(found.cause, cause);
    EXPECT_EQ(found.failed_bytes, 2 * GiB);
  }
}

TEST(WhyOfRecordings, TheNodeThatWasKilledOutweighsThoseThatFollowed) {
  PlayedNode follower("n0");
  follower.play(3, [](int) { return GiB; });
  follower.add("exception", {{"text", "torch.distributed.DistBackendError: NCCL error: remote process exited"}});
  follower.end(1);
  PlayedNode victim("n1");
  victim.play(3, [](int) { return 63 * GiB; });
  victim.be_killed(1, 137);
  const Diagnosis found = why_of({&follower.recording, &victim.recording});
  EXPECT_EQ(found.cause, Cause::host);
  EXPECT_EQ(found.where, "n1");
}

TEST(RecordedRuns, AJobThatIsStartedAgainIsAnotherRun) {
  const auto file = [](const char* node, double began) {
    return RecordingFile{{.time = began, .node = node, .launch = "kubernetes llama", .name = "a.rec"}, began + 100};
  };
  EXPECT_EQ(group_into_runs({file("p0", 0), file("p2", 900), file("p1", 5), file("p0", 110)}),
            (std::vector<NodesOfRun>{{{0}, {2}}, {{1}}, {{3}}}));
}

}  // namespace
}  // namespace willfit::recordings
