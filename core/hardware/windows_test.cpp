#include "hardware/windows.h"

#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit::testing {
namespace {

Hardware with_wslconfig(const Value::Map& keys, const std::string& host_ram = "") {
  FakeSources sources;
  sources.documents[".wslconfig"] = keys;
  return resolve_hardware({.gpus = "2xRTX3060", .host_ram = host_ram, .wslconfig = ".wslconfig"}, sources);
}

TEST(Windows, TheDesktopHoldsPartOfTheFirstCardUnlessThatIsKnown) {
  FakeSources sources;
  const Hardware named = resolve_hardware({.gpus = "2xRTX3060", .system = "Windows"}, sources);
  EXPECT_EQ(named.gpus[0].in_use, from_gib(0.6));
  EXPECT_EQ(named.gpus[1].in_use, 0);
  EXPECT_EQ(resolve_hardware({.gpus = "RTX3060", .in_use = "0", .system = "wsl"}, sources).gpus[0].in_use, 0);
  EXPECT_THROW(resolve_hardware({.gpus = "RTX3060", .system = "mac"}, sources), BadInput);
}

TEST(Windows, ThisMachinesSystemCountsOnlyWithItsCards) {
  FakeSources sources;
  sources.system_name = "wsl";
  sources.probed = {{"NVIDIA GeForce RTX 3060", 12 * GiB, GiB, 86}};
  const Gpu probed = resolve_hardware({}, sources).gpus[0];
  EXPECT_EQ(probed.system, System::wsl);
  EXPECT_EQ(probed.in_use, GiB);
  EXPECT_EQ(resolve_hardware({.gpus = "H100"}, sources).gpus[0].system, System::plain_linux);
}

TEST(Windows, WslGetsWhatItsConfigSaysOrElseHalf) {
  EXPECT_EQ(with_wslconfig({{"wsl2.memory", "24GB"}}).host_ram, 24 * GiB);
  EXPECT_EQ(with_wslconfig({{"wsl2.memory", "1536M"}}, "32GiB").host_ram, 1536 * MiB);
  EXPECT_EQ(with_wslconfig({{"wsl2.memory", "64GB"}}, "32GiB").host_ram, 32 * GiB);
  EXPECT_EQ(with_wslconfig({{"wsl2.swap", "8GB"}}, "32GiB").host_ram, 16 * GiB);
  EXPECT_EQ(with_wslconfig({}).host_ram, 0);
}

TEST(Windows, ALineThatWslWouldIgnoreIsRefused) {
  for (const char* size : {"7.5GB", "8 GB", "8gb", "8GiB", "24", ""}) {
    EXPECT_THROW(with_wslconfig({{"wsl2.memory", size}}), BadInput) << size;
  }
  EXPECT_THROW(with_wslconfig({{"experimental.memory", "8GB"}}), BadInput);
}

}  // namespace
}  // namespace willfit::testing
