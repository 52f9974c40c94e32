// llama.cpp, Ollama and ExLlamaV2, from their commands to the answer.
#include <gmock/gmock.h>

#include "frameworks/model_names.h"
#include "testing/fake_sources.h"

namespace willfit::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

constexpr std::string_view server = "llama-server -m Meta-Llama-3.1-8B-Instruct-Q4_K_M.gguf ";
constexpr int64_t cache_of_a_token = 32LL * 2 * 1024 * 2;

FakeSources with_models() {
  Value::Map config = llama_8b();
  config.push_back({"max_position_embeddings", 131072});
  FakeSources sources;
  sources.known = {{"meta/Llama-3.1-8B", config},
                   {"microsoft/phi-4", small_model("phi3")},
                   {"microsoft/Phi-4-mini-instruct", small_model("phi3")},
                   {"mistralai/Mistral-7B-v0.1", small_model("mistral")},
                   {"Qwen/Qwen2.5-14B", small_model("qwen2")}};
  return sources;
}

Estimate serve(const std::string& command, std::string_view gpus = "RTX4090", std::string_view versions = "",
               Value::Map changes = {}) {
  FakeSources sources = with_models();
  Request request = request_for(command, versions, gpus);
  request.set = std::move(changes);
  return willfit::check(request, sources);
}

std::string served(std::string_view flags) { return text("{}{}", server, flags); }
int64_t part(const Estimate& estimate, Part of) { return estimate.peak.parts[static_cast<size_t>(of)]; }
EngineFigures engine(const Estimate& estimate) { return estimate.outcome.engine.value_or(EngineFigures{}); }

std::vector<std::string_view> codes(const Estimate& estimate) {
  std::vector<std::string_view> found;
  found.reserve(estimate.findings.size());
  for (const Finding& finding : estimate.findings) found.push_back(finding.code);
  return found;
}

TEST(ModelNames, TheLongestKnownNameWins) {
  FakeSources sources = with_models();
  const auto named = [&](const std::string& name) { return model_named_in(name, sources).value_or(FoundModel{}).name; };
  EXPECT_EQ(named("Phi-4-mini-instruct.Q8_0.gguf"), "microsoft/Phi-4-mini-instruct");
  EXPECT_EQ(named("phi-4-Q4_K_M.gguf"), "microsoft/phi-4");
  EXPECT_EQ(named("mistral-7b-instruct-v0.2.Q4_0.gguf"), "mistralai/Mistral-7B-v0.1");
  EXPECT_EQ(named("DeepSeek-R1-Distill-Qwen-14B-Q6_K.gguf"), "Qwen/Qwen2.5-14B");
  EXPECT_EQ(named("Llama-3-8B.gguf"), "");
}

TEST(ModelNames, AMixIsReadInAnySpelling) {
  const auto mix = [](const std::string& name) { return mix_named_in(name).value_or(NamedMix{}); };
  EXPECT_EQ(mix("a-q5_k_s-00001-of-00002.gguf").name, "q5_k_s");
  EXPECT_EQ(mix("a.fp16.gguf").name, "f16");
  EXPECT_TRUE(mix("a-Q3_K_L.gguf").is_exact);
  EXPECT_FALSE(mix("a-UD-Q4_K_XL.gguf").is_exact);
  EXPECT_EQ(mix("model.gguf").name, "");
  EXPECT_EQ(library_model("llama3.1:70b-instruct-q2_K").value_or(LibraryModel{}).mix, "q2_k");
  EXPECT_FALSE(library_model("phi3:medium"));
}

TEST(LlamaCpp, TheBuffersAreThoseOfAPublishedLog) {
  const Estimate estimate = serve(served("-ngl 99 -c 8192"), "2xRTX4090", "llama.cpp==b2824");
  EXPECT_EQ(estimate.card_index, 1);
  EXPECT_EQ(part(estimate, Part::kv_cache), 480 * MiB);
  EXPECT_NEAR(gib(part(estimate, Part::activations)) * 1024, 640.02, 0.01);
}

TEST(LlamaCpp, DefaultsFollowTheBuild) {
  const Estimate old = serve(served(""), "RTX4090", "llama.cpp==b5000");
  EXPECT_EQ(engine(old).gpu_layers, 0);
  EXPECT_EQ(engine(old).kv_tokens, 4096);
  EXPECT_EQ(old.findings.at(0).fix, "-ngl 33 puts all on the GPU.");
  EXPECT_EQ(engine(serve(served(""))).kv_tokens, 131072);
}

TEST(LlamaCpp, FitCutsTheContextFirstAndThenTheLayers) {
  const Estimate shorter = serve(served(""), "RTX3060");
  EXPECT_THAT(codes(shorter), ElementsAre("context-fitted"));
  EXPECT_NEAR(gib(shorter.reading.gpu.capacity - shorter.need.best), 1, 0.1);
  const Estimate fewer = serve(served("-c 131072"), "RTX3060");
  EXPECT_EQ(fewer.verdict(), Verdict::fits);
  EXPECT_THAT(codes(fewer), ElementsAre("layers-on-cpu"));
  EXPECT_EQ(serve(served("-c 131072 --fit off"), "RTX3060").verdict(), Verdict::oom);
}

TEST(LlamaCpp, TheLongestContextThatIsNamedFits) {
  const Estimate estimate = serve(served("-c 131072 -ngl 99"), "RTX3060");
  const int64_t tokens = estimate.fits_up_to_tokens.value_or(0);
  EXPECT_THAT(estimate.findings.at(0).fix, HasSubstr(text("-c {}", tokens)));
  EXPECT_EQ(serve(served(text("-c {} -ngl 99", tokens)), "RTX3060").verdict(), Verdict::fits);
  EXPECT_NE(serve(served(text("-c {} -ngl 99", tokens + 256)), "RTX3060").verdict(), Verdict::fits);
}

TEST(LlamaCpp, SetBeatsAFlagWhichBeatsAVariable) {
  const std::string command = "LLAMA_ARG_CTX_SIZE=1024 " + served("--port 80 -ngl -1");
  EXPECT_EQ(engine(serve(command)).kv_tokens, 1024);
  EXPECT_EQ(engine(serve(command + " -c 2048")).kv_tokens, 2048);
  const Estimate changed = serve(command + " --ctx-size 2048", "RTX4090", "", {{"c", 512}});
  EXPECT_EQ(engine(changed).kv_tokens, 512);
  EXPECT_THAT(changed.reading.unmodelled, IsEmpty());
}

TEST(LlamaCpp, WhatCannotRunOrIsNotModelledIsNamed) {
  EXPECT_THAT(codes(serve(served("-c 512 -ctv q8_0 -fa off"))), ElementsAre("refused-setting"));
  EXPECT_THROW(serve(served("-sm row"), "2xRTX4090"), NotModelled);
  EXPECT_THAT([] { serve(served("-dev CUDA1")); }, ThrowsMessage<BadInput>(HasSubstr("CUDA0 to CUDA0")));
  EXPECT_THAT([] { serve("llama-cli -m mine.gguf"); }, ThrowsMessage<BadInput>(HasSubstr("'mine.gguf' is not here")));
  EXPECT_THAT(serve(served("-md small.gguf")).reading.unmodelled, Contains(HasSubstr("small.gguf")));
}

TEST(LlamaCpp, MappedWeightsAreSlowWithoutRoomAndReadOnesFail) {
  FakeSources sources = with_models();
  Request request = request_for(served("-c 512 -ngl 0"), "", "RTX4090");
  request.host_ram = "4GiB";
  EXPECT_EQ(willfit::check(request, sources).host_verdict, Verdict::tight);
  request.command.emplace_back("--no-mmap");
  const Estimate estimate = willfit::check(request, sources);
  EXPECT_EQ(estimate.host_verdict, Verdict::oom);
  EXPECT_THAT(codes(estimate), ElementsAre("layers-on-cpu", "host-ram"));
}

TEST(Ollama, TheContextFollowsTheReleaseAndTheCard) {
  const std::string command = "ollama run llama3.1";
  EXPECT_EQ(engine(serve(command, "RTX3060", "ollama==0.5.11")).kv_tokens, 4 * 2048);
  EXPECT_EQ(engine(serve(command, "6GiB", "ollama==0.5.11")).kv_tokens, 2048);
  EXPECT_EQ(engine(serve(command, "RTX4090", "ollama==0.12.0")).kv_tokens, 4096);
  EXPECT_EQ(engine(serve(command, "RTX4090")).kv_tokens, 32768);
  EXPECT_EQ(engine(serve(command, "A100-80GB")).kv_tokens, 131072);
  EXPECT_EQ(part(serve("OLLAMA_NUM_PARALLEL=3 " + command, "RTX3060"), Part::kv_cache), cache_of_a_token * 3 * 4096);
}

TEST(Ollama, WhatDoesNotFitGoesToTheCpuUnlessLayersAreForced) {
  for (const char* release : {"ollama==0.9.0", "ollama==0.32.0"}) {
    const Estimate estimate = serve("ollama run llama3.1:8b", "RTX3060", release, {{"num_ctx", 65536}});
    EXPECT_EQ(estimate.verdict(), Verdict::fits);
    EXPECT_LT(engine(estimate).gpu_layers, 33);
    EXPECT_THAT(estimate.findings.at(0).fix, HasSubstr("All layers fit with num_ctx"));
    EXPECT_EQ(serve("ollama run llama3.1", "RTX3060", release, {{"num_ctx", 65536}, {"num_gpu", 99}}).verdict(),
              Verdict::oom);
  }
}

TEST(Ollama, OneCardIsPreferredUnlessToldToSpread) {
  const int64_t whole = part(serve("ollama run llama3.1", "2xRTX3080"), Part::weights);
  EXPECT_NEAR(gib(whole), 4.3, 0.01);
  EXPECT_LT(part(serve("OLLAMA_SCHED_SPREAD=1 ollama run llama3.1", "2xRTX3080"), Part::weights), whole * 6 / 10);
}

TEST(Ollama, AQuantisedCacheNeedsFlashAttention) {
  const std::string command = "OLLAMA_KV_CACHE_TYPE=q8_0 ollama run llama3.1";
  EXPECT_THAT(codes(serve(command, "RTX3060", "ollama==0.12.0")), ElementsAre("ignored-setting"));
  EXPECT_EQ(part(serve(command, "RTX3060"), Part::kv_cache), 4096 * cache_of_a_token / 64 * 34);
}

TEST(Exllama, TheCacheIsWholeAtTheStartAndCanBePacked) {
  const std::string chat = "python examples/chat.py -m Llama-3.1-8B-exl2-4.0bpw -mode llama3";
  const Estimate whole = serve(chat, "RTX3060");
  EXPECT_EQ(whole.verdict(), Verdict::oom);
  EXPECT_EQ(part(whole, Part::kv_cache), 131072 * cache_of_a_token);
  EXPECT_NEAR(gib(part(whole, Part::weights)), gib(6'979'321'856 / 2) + gib(4096LL * 128256) * 6.33 / 8, 0.001);
  const Estimate packed = serve(chat + " -cq4", "RTX3060");
  EXPECT_EQ(packed.verdict(), Verdict::fits);
  // Four bits and a scale for each 32, and one layer unpacked.
  EXPECT_EQ(part(packed, Part::kv_cache), 131072 * (cache_of_a_token * 9 / 32 + cache_of_a_token / 32));
}

TEST(Exllama, OnlyASplitUsesFurtherCards) {
  const std::string chat = "python chat.py -m Llama-3.1-8B-8bpw-exl2 -l 65536";
  EXPECT_EQ(serve(chat, "2xRTX3060").verdict(), Verdict::oom);
  EXPECT_EQ(serve(chat + " -gs auto", "2xRTX3060").verdict(), Verdict::fits);
  EXPECT_EQ(serve(chat + " -gs 4,12", "2xRTX3060").verdict(), Verdict::fits);
  EXPECT_THAT([] { serve("python chat.py -m Llama-3.1-8B-exl2"); }, ThrowsMessage<BadInput>(HasSubstr("--set bits=")));
}

}  // namespace
}  // namespace willfit::testing
