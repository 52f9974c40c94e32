#include "scripts/shell/launch_line.h"

#include <gmock/gmock.h>

#include "base/text.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

Launch launch_of(std::string_view line) {
  Launch launch;
  for (const std::string& word : split(line, " ")) launch.words.push_back({word});
  unwrap(launch);
  return launch;
}

int rank(std::string_view line) { return rank_of(launch_of(line).words); }

TEST(LaunchLine, WrappersAndTheirFlagsAreDropped) {
  const Launch launch = launch_of("A=1 nohup srun -N 2 --mem=9G env B=2 timeout 5h conda run -n x python a.py");
  ASSERT_EQ(launch.words.size(), 2);
  EXPECT_EQ(launch.words[0].text, "python");
  ASSERT_EQ(launch.variables.size(), 2);
  EXPECT_EQ(launch.variables[1].text, "B=2");
  EXPECT_EQ(launch.allocation.ram.value, 9 * GiB);
  EXPECT_TRUE(launch_of("srun --mpi").words.empty());
}

TEST(LaunchLine, TrainingOutranksWhatStandsAroundIt) {
  EXPECT_GT(rank("python train.py"), rank("python other.py"));
  EXPECT_GT(rank("python other.py"), rank("python merge_lora.py"));
  EXPECT_GT(rank("trl grpo"), rank("trl vllm-serve"));
  EXPECT_GT(rank("ollama run llama3"), rank("ollama serve"));
  for (const char* line : {"python -m pip install x", "python -c 1", "accelerate config", "axolotl preprocess a.yml"}) {
    EXPECT_EQ(rank(line), 0) << line;
  }
}

TEST(LaunchLine, OnlyPinsOfPipAreInstalls) {
  const auto found = installs_of(launch_of("uv pip install -q --index-url=x peft trl==0.20.0").words);
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].line, "trl==0.20.0");
  EXPECT_TRUE(installs_of(launch_of("apt install gcc=12").words).empty());
}

TEST(ShellText, WhatIsNotSetIsEmptyToTheShellAndUnknownToALaunch) {
  const std::string unset = "a" + unset_text("X") + "b";
  EXPECT_EQ(as_in_shell(unset), "ab");
  EXPECT_EQ(as_in_shell("a" + unknown_text("X")), std::nullopt);
  EXPECT_EQ(without_marks({unset}).text, "a$Xb");
  EXPECT_FALSE(without_marks({unset}).provenance.known);
}

TEST(JobFiles, PathsAreJoinedWithoutDots) {
  EXPECT_EQ(join_path("run/a", "../b/./c.py"), "run/b/c.py");
  EXPECT_EQ(join_path(".", "../c.py"), "../c.py");
  EXPECT_EQ(join_path("run", "/etc/c.py"), "/etc/c.py");
  EXPECT_EQ(folder_of("c.py"), ".");
}

}  // namespace
}  // namespace willfit
