#include "settings/settings.h"

#include <gmock/gmock.h>

#include "settings/command.h"
#include "settings/model_lookup.h"
#include "settings/stack.h"
#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Settings settings_of(std::string_view line) {
  testing::FakeSources sources;
  Settings settings;
  add_command(settings, parse_command(split(line, " ")), sources);
  return settings;
}

TEST(Command, ReadsFlagsAsTheArgumentParserDoes) {
  Settings settings =
      settings_of("A=1 python x.py --bare --list a b --n=-1 --with-dashes 3e3 --no_bf16 --twice 1 --twice 2");
  EXPECT_EQ(settings.word("env.A"), "1");
  EXPECT_EQ(settings.flag("bare"), true);
  EXPECT_EQ(settings.words("list"), (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(settings.number("n"), -1);
  EXPECT_EQ(settings.count("with_dashes", 1, 9999), 3000);
  EXPECT_EQ(settings.flag("bf16"), false);
  EXPECT_EQ(settings.count("twice", 1, 9), 2);
  EXPECT_TRUE(settings.unused().empty());
}

TEST(Settings, RefusesAWrongType) {
  Settings settings = settings_of("x --size 1.5 --on maybe --bare");
  EXPECT_THAT([&] { settings.count("size", 1, 9); },
              ThrowsMessage<BadInput>(HasSubstr("size must be a whole number from 1 to 9, not '1.5'")));
  EXPECT_THROW(settings.flag("on"), BadInput);
  EXPECT_THROW(settings.count("bare", 1, 9), BadInput);
}

TEST(Settings, NestedKeysKeepTheirLines) {
  Settings settings;
  settings.add({"job.yaml", Value::Map{{"outer", Value::Map{{"inner", true, 4}}, 3}}});
  EXPECT_EQ(settings.named("outer.inner").where, "job.yaml:4");
  settings.remove("outer");
  EXPECT_FALSE(settings.has("outer.inner"));
}

std::string resolved(std::string_view package, const std::vector<std::string>& with,
                     testing::FakeSources sources = {}) {
  const Stack stack = resolve_stack({.with = with}, sources);
  return text("{} {}", stack[package].version.str(), name_of(stack[package].from));
}

TEST(Stack, OnePackageBringsThoseOfItsTime) {
  EXPECT_EQ(resolved("transformers", {"trl==0.23.0"}), "4.56.1 required");
  EXPECT_EQ(resolved("trl", {"transformers==4.45.2"}), "0.11.2 required");
  EXPECT_THAT(resolved("trl", {}), HasSubstr("newest"));
}

TEST(Stack, AnInstalledPackageCountsOnlyIfItAgrees) {
  testing::FakeSources sources;
  sources.installed = {{"transformers", "4.45.2"}, {"torch", "2.4.1+cu121"}};
  EXPECT_EQ(resolved("transformers", {}, sources), "4.45.2 environment");
  EXPECT_EQ(resolved("transformers", {"trl==0.23.0"}, sources), "4.56.1 required");
  EXPECT_EQ(resolved("torch", {"trl==0.23.0"}, sources), "2.4.1 environment");
}

TEST(Stack, ReadsRequirementsAsTheyAreWritten) {
  for (const char* line :
       {"trl==0.23.0", "TRL[peft] == 0.23.0 ; python_version > '3'", "trl==0.23.0 \\", "trl    0.23.0", "- trl=0.23.0",
        "trl>=0.20,<0.23.1", "trl==0.23.0.dev0", "trl @ git+https://example.org/trl.git@v0.23.0",
        "git+https://example.org/trl@v0.23.0#egg=trl"}) {
    testing::FakeSources sources;
    sources.files["frozen.txt"] = {"# a comment", "numpy==2.0", line};
    EXPECT_EQ(resolved("trl", {"frozen.txt"}, sources), "0.23.0 option") << line;
  }
  EXPECT_THROW(resolved("trl", {"trl==latest"}), BadInput);
  EXPECT_THROW(resolved("trl", {"missing.txt"}), BadInput);
}

TEST(Stack, SaysWhichReleaseADevelopmentVersionCountsAs) {
  testing::FakeSources sources;
  const Stack stack = resolve_stack({.with = {"transformers==4.57.0.dev0", "trl==99.0"}}, sources);
  EXPECT_THAT(stack.notes,
              ::testing::ElementsAre(HasSubstr("nearest release, 4.57.0"), HasSubstr("newer than any known")));
}

std::string megatron_stack(std::string_view framework, const std::vector<std::string>& with) {
  testing::FakeSources sources;
  std::vector<std::string> found;
  const Stack stack = resolve_stack({.with = with}, sources, framework);
  for (const std::string_view name : {"nemo-toolkit", "megatron-core", "transformer-engine"}) {
    if (std::ranges::count(stack.packages, name, &Stack::Package::name)) found.push_back(stack[name].version.str());
  }
  return join(found, " ");
}

TEST(Stack, AContainersTagStandsForItsVersions) {
  for (const char* tag :
       {"nemo==24.07", "nemo:24.07", "registry.example/nvidia/nemo:24.07", "nemo_toolkit==2.0.0rc1"}) {
    EXPECT_EQ(megatron_stack("nemo", {tag}), "2.0.0 0.8.0 1.8.0") << tag;
  }
  EXPECT_EQ(megatron_stack("nemo", {"megatron_core==0.9.0", "nemo==24.07"}), "2.0.0 0.9.0 1.8.0");
  EXPECT_EQ(megatron_stack("megatron-lm", {"nemo==25.04.01"}), "0.12.0 2.2.0");
  EXPECT_EQ(megatron_stack("trl", {"nemo==24.07"}), "");
}

TEST(Stack, NemoAndMegatronCoreBringEachOther) {
  EXPECT_EQ(megatron_stack("nemo", {"nemo==2.1.0"}), "2.1.0 0.10.0 1.13.0");
  EXPECT_EQ(megatron_stack("nemo", {"megatron-core==0.13.1"}), "2.4.0 0.13.1 2.5.0");
  EXPECT_EQ(megatron_stack("megatron-lm", {"megatron-core==0.14.0", "transformer-engine==2.11.0"}), "0.14.0 2.11.0");
}

TEST(ModelLookup, PrefersThisMachineAndThenTheKnownShapes) {
  testing::FakeSources sources;
  sources.hub = {{"org/Model-7B", "hub"}, {"org/Other", Value::Map{}}};
  sources.known = {{"org/Model-7B", "known"}};
  EXPECT_EQ(find_model("model-7b", "", sources).config.content.quoted(), "'known'");
  sources.models = {{"org/Model-7B", "local"}};
  EXPECT_EQ(find_model("Model-7B", "", sources).config.content.quoted(), "'local'");
  EXPECT_EQ(find_model("org/Other", "", sources).name, "org/Other");
  EXPECT_THAT([&] { find_model("org/Modle-7B", "", sources); },
              ThrowsMessage<BadInput>(HasSubstr("Did you mean org/Model-7B?")));
}

}  // namespace
}  // namespace willfit
