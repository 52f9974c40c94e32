#include "settings/interpolation.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/text.h"

namespace willfit {
namespace {

// "key=value key=value", each on a line of its own.
Settings interpolated(std::string_view pairs) {
  Settings settings;
  int line = 0;
  for (const std::string& pair : split(pairs, " ")) {
    settings.add(pair.substr(0, pair.find('=')), pair.substr(pair.find('=') + 1), text("a.yaml:{}", ++line));
  }
  interpolate(settings, "training",
              [](const std::string& name) { return name == "SET" ? std::optional<std::string>("7") : std::nullopt; });
  return settings;
}

TEST(Interpolation, FollowsKeysSiblingsAndResolvers) {
  for (const auto& [written, value] :
       std::vector<std::pair<const char*, const char*>>{{"${top}", "3"},
                                                        {"${.near}", "4"},
                                                        {"${..top}/${training.model.near}", "3/4"},
                                                        {"${multiply:${top},${.near}}", "12"},
                                                        {"${divide_ceil:${.near},3}", "2"},
                                                        {"${divide_ceil:1,0}", "${divide_ceil:1,0}"},
                                                        {"${oc.env:SET,1}${oc.env:UNSET,1}", "71"},
                                                        {"${absent}/${top", "${absent}/${top"}}) {
    EXPECT_EQ(interpolated(text("model.own={} model.near=4 top=3", written)).spelling("model.own"), value) << written;
  }
}

TEST(Interpolation, ACircleIsNamedAtItsFirstKey) {
  try {
    interpolated("outer=${a} a=x${b} b=${sum:${a},1}");
    FAIL();
  } catch (const BadInput& error) {
    EXPECT_THAT(error.what(), ::testing::HasSubstr(": a -> b -> a."));
    EXPECT_EQ(error.where(), "a.yaml:2");
  }
  EXPECT_THROW(interpolated("block.inner=${block}"), BadInput);
}

TEST(Interpolation, TextThatDoublesAtEachStepIsStopped) {
  std::string pairs = "k0=text";
  for (int i = 1; i < 60; ++i) pairs += text(" k{0}=${{k{1}}}${{k{1}}}", i, i - 1);
  EXPECT_THROW(interpolated(pairs), BadInput);
}

}  // namespace
}  // namespace willfit
