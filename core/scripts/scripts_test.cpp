// The parsers are Python's, so whole scripts are tested there. These trees are written out.
#include <gmock/gmock.h>

#include "testing/fake_sources.h"

namespace willfit {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::ThrowsMessage;

Syntax in(std::string role, Syntax node) {
  node.role = std::move(role);
  return node;
}

Syntax name(const std::string& id) { return {.kind = "Name", .value = id}; }
Syntax constant(const Value& value) { return {.kind = "Constant", .value = value}; }
Syntax keyword(const std::string& key, const Syntax& value) {
  return {.kind = "keyword", .role = "keywords", .value = key, .children = {in("value", value)}};
}

Syntax call(const std::string& dotted, std::vector<Syntax> keywords) {
  const size_t dot = dotted.find('.');
  const Syntax method{
      .kind = "Attribute", .value = dotted.substr(dot + 1), .children = {in("value", name(dotted.substr(0, dot)))}};
  keywords.push_back(in("func", dot == std::string::npos ? name(dotted) : method));
  return {.kind = "Call", .children = keywords};
}

Syntax assign(const std::string& target, const Syntax& value) {
  return {.kind = "Assign", .role = "body", .children = {in("targets", name(target)), in("value", value)}};
}

Syntax when(const Syntax& condition, const Syntax& statement) {
  return {.kind = "If", .role = "body", .children = {in("test", condition), statement}};
}

void place(Syntax& node, int line) {
  node.file = std::make_shared<const std::string>("train.py");
  node.line = line;
  for (Syntax& child : node.children) place(child, line);
}

// One statement a line.
Reading read_script(std::vector<Syntax> statements, std::string_view versions = "trl==0.23.1",
                    Value::Map changes = {}) {
  for (size_t i = 0; i < statements.size(); ++i) place(statements[i], static_cast<int>(i) + 1);
  testing::FakeSources sources;
  sources.trees["train.py"] = {.kind = "Module", .children = statements};
  Request request = testing::request_for("", versions);
  request.files = {"train.py"};
  request.set = std::move(changes);
  return read_job(request, sources);
}

Syntax load_in_4bit() {
  const Syntax config = call("BitsAndBytesConfig", {keyword("load_in_4bit", constant(true))});
  return assign("model",
                call("AutoModelForCausalLM.from_pretrained", {keyword("pretrained_model_name_or_path", constant("8b")),
                                                              keyword("quantization_config", config)}));
}

Syntax add_adapters() {
  return assign("model", call("get_peft_model",
                              {keyword("model", name("model")), keyword("peft_config", call("LoraConfig", {}))}));
}

Syntax train(std::vector<Syntax> config = {}, const Syntax& adapters = constant({})) {
  return assign("trainer", call("SFTTrainer", {keyword("model", name("model")), keyword("peft_config", adapters),
                                               keyword("args", call("SFTConfig", std::move(config)))}));
}

TEST(Scripts, ACallHasItsLibrarysDefaults) {
  const Reading reading = read_script({load_in_4bit(), add_adapters(), train()});
  const Lora lora = reading.job.lora.value_or(Lora{});
  EXPECT_EQ(lora.rank, 8);
  EXPECT_FALSE(lora.dropout);
  EXPECT_EQ(reading.job.loading.dtype, DType::float16);
  EXPECT_EQ(reading.job.loading.quantization.value_or(Quantization{.storage = DType::float16}).storage, DType::uint8);
  EXPECT_EQ(reading.names.lora.name, "get_peft_model");
  EXPECT_EQ(reading.names.lora.where, "train.py:2");
  EXPECT_THAT(reading.unmodelled, IsEmpty());
}

TEST(Scripts, TrlUpcastsOnlyAModelThatItWrapsItself) {
  EXPECT_EQ(read_script({load_in_4bit(), add_adapters(), train()}).job.loading.upcast, Upcast::none);
  EXPECT_EQ(read_script({load_in_4bit(), train({}, call("LoraConfig", {}))}).job.loading.upcast,
            Upcast::all_unquantized);
}

TEST(Scripts, TheScriptsOwnPreparationUpcastsInEveryRelease) {
  const Syntax prepare = assign("model", call("prepare_model_for_kbit_training", {keyword("model", name("model"))}));
  const Reading reading = read_script(
      {load_in_4bit(), prepare, add_adapters(), train({keyword("gradient_checkpointing", constant(false))})},
      "trl==1.5.0");
  EXPECT_EQ(reading.job.loading.upcast, Upcast::all_unquantized);
  EXPECT_NE(reading.job.checkpointing, Checkpointing::off);
}

TEST(Scripts, ACallUnderAnUnknownConditionIsAskedFor) {
  const std::vector script{load_in_4bit(), when(name("wanted"), add_adapters()),
                           train({keyword("seed", name("anything"))})};
  EXPECT_THAT([&] { read_script(script); },
              ThrowsMessage<BadInput>(AllOf(HasSubstr("--set get_peft_model=VALUE"), Not(HasSubstr("seed")))));
  EXPECT_TRUE(read_script(script, "trl==0.23.1", {{"get_peft_model", true}}).job.lora.has_value());
}

TEST(Scripts, AnUnknownSettingIsWantedOnceItOrAKeyBelowItIsAskedFor) {
  Settings settings;
  for (const char* key : {"asked", "skipped", "nested", "replaced"}) settings.add_written(key, 1, {.known = false});
  settings.add("replaced.key", 2, "--set");
  settings.skip("skipped");
  EXPECT_EQ(settings.count("asked", 0, 9), std::nullopt);
  EXPECT_FALSE(settings.has("nested.key"));
  EXPECT_EQ(settings.count("replaced.key", 0, 9), 2);
  std::vector<std::string> names;
  for (const Settings::Setting& setting : settings.wanted()) names.push_back(setting.name);
  EXPECT_THAT(names, ElementsAre("asked", "nested"));
  EXPECT_THAT(settings.unused(), IsEmpty());
}

}  // namespace
}  // namespace willfit
