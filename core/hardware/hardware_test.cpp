#include "hardware/hardware.h"

#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Hardware resolve(const Request& request) {
  testing::FakeSources sources;
  return resolve_hardware(request, sources);
}

TEST(Hardware, EveryRowIsFoundByItsOwnName) {
  for (const Card& card : cards()) {
    EXPECT_EQ(find_card(card.name), &card) << card.name;
    EXPECT_NEAR(card.capacity_gib / card.memory_gb, 0.96, 0.06) << card.name;
    EXPECT_TRUE(card.context.low <= card.context.usual && card.context.usual <= card.context.high) << card.name;
  }
  for (const Machine& machine : machines()) EXPECT_GT(resolve({.machine = std::string(machine.name)}).host_ram, 0);
}

TEST(Hardware, ReadsUsualSpellings) {
  for (const auto& [written, name] : {std::pair{"NVIDIA A100-SXM4-80GB", "A100-80GB"},
                                      {"a100 40g", "A100-40GB"},
                                      {"NVIDIA A100 80GB PCIe", "A100-80GB-PCIe"},
                                      {"NVIDIA H100 80GB HBM3", "H100"},
                                      {"Tesla T4", "T4"},
                                      {"1 x GeForce RTX 3080 Ti", "RTX3080Ti"},
                                      {"4090", "RTX4090"},
                                      {"1×A10G", "A10G"},
                                      {"A10", "A10"},
                                      {"NVIDIA RTX 6000 Ada Generation", "RTX6000Ada"}}) {
    EXPECT_EQ(resolve({.gpus = written}).gpus.at(0).name, name);
  }
  const Hardware mixed = resolve({.gpus = "2xRTX4090,1x48GiB"});
  ASSERT_EQ(mixed.gpus.size(), 3);
  EXPECT_EQ(mixed.gpus[2].capacity, 48 * GiB);
}

TEST(Hardware, NeverGuessesACard) {
  EXPECT_THAT([] { resolve({.gpus = "A100"}); }, ThrowsMessage<BadInput>(HasSubstr("write A100-40GB or A100-80GB")));
  EXPECT_THAT([] { resolve({.gpus = "RTX4091"}); }, ThrowsMessage<BadInput>(HasSubstr("Did you mean RTX4090")));
  for (const char* bad : {"RTX3060-8GB", "0xT4", "99999999999999999999xT4", "1x", "0GiB", ""}) {
    EXPECT_THROW(resolve({.gpus = bad}), BadInput) << bad;
  }
}

}  // namespace
}  // namespace willfit
