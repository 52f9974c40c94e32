// The core's parsers of text and bytes under libFuzzer. WILLFIT_FUZZ_TARGET chooses one: see scripts/fuzz.
// Any input may be refused with an Error. Another exception, or a broken promise, ends the program.
#include <algorithm>
#include <cstdlib>

#include "allocator/options.h"
#include "base/pattern.h"
#include "base/secrets.h"
#include "clusters/docker.h"
#include "clusters/sizes.h"
#include "clusters/slurm.h"
#include "diagnose/sieve.h"
#include "diagnose/why.h"
#include "engines/quant_mix.h"
#include "frameworks/gathering.h"
#include "frameworks/index_file.h"
#include "hardware/allocation.h"
#include "models/families.h"
#include "scripts/shell/shell_text.h"
#include "settings/interpolation.h"
#include "testing/fake_sources.h"
#include "testing/gguf_bytes.h"

namespace willfit::testing {
namespace {

void require(bool promise) {
  if (!promise) std::abort();
}

template <typename Parse>
void answer_or_refuse(Parse parse) {
  try {
    parse();
  } catch (const Error& error) {
    require(*error.what() != '\0');
  }
}

void fuzz_log(const std::string& bytes) {
  // One sieve takes all inputs as chunks of an endless log. Alone, it would keep each of them whole.
  static Sieve sieve;
  sieve.feed(bytes);

  Log log;
  log.add("fuzz.log", {{.bytes = bytes}});
  const Diagnosis diagnosis = diagnose(log);
  const auto is_plain = [](const std::string& words) {
    return std::ranges::all_of(words, [](char letter) { return letter >= ' ' && letter <= '~'; });
  };
  require(is_plain(diagnosis.message) && std::ranges::all_of(diagnosis.evidence, is_plain));
  require(diagnosis.failed_bytes.value_or(0) >= 0);
}

// Few random bytes pass a binary format's first checks, so each three of the input replace one byte of a sound file.
std::string damaged(std::string sound, std::string_view edits) {
  for (; edits.size() >= 3; edits.remove_prefix(3)) {
    const size_t at = 256U * static_cast<unsigned char>(edits[0]) + static_cast<unsigned char>(edits[1]);
    sound[at % sound.size()] = edits[2];
  }
  return sound;
}

void fuzz_gguf(const std::string& edits) {
  static const FilePart sound =
      gguf_file(quantized_header(read_architecture(ModelConfig(small_model("mixtral"), "")), "q4_k_m"));
  FakeSources sources;
  sources.large_files[":a.gguf"] = {damaged(sound.bytes, edits), sound.file_size};
  check(request_for(edits.size() % 3 == 0 ? "llama-server -m a.gguf" : "ollama run a.gguf", ""), sources);
}

void fuzz_index(const std::string& edits) {
  const std::string sound = std::string("MMIDIDX\0\0", 9) + little_endian(1) + little_endian(8, 1) + little_endian(1) +
                            little_endian(2) + little_endian(9, 4) + std::string(24, '\0');
  FakeSources sources;
  sources.large_files[":a.idx"] = {damaged(sound, edits), edits.size() % 3 == 0 ? std::ssize(sound) : largest_size};
  const auto index = read_index_file(sources, "a");
  require(index && index->shard.tokens >= 0 && index->data_bytes >= index->shard.tokens);
}

void fuzz_sizes(const std::string& written) {
  const auto is_size = [](int64_t bytes) { return bytes >= 0 && bytes <= largest_size; };
  answer_or_refuse([&] { require(is_size(parse_bytes(written, ""))); });
  answer_or_refuse([&] { require(is_size(parse_count(written, ""))); });
  answer_or_refuse([&] { require(is_size(parse_size(written, MiB, ""))); });
  answer_or_refuse([&] { require(is_size(parse_quantity(written, ""))); });
  require(is_size(parse_blas_workspace(written)));
  FakeSources sources;
  for (const Gpu& gpu : resolve_hardware({.gpus = written}, sources).gpus) require(is_size(gpu.capacity));
}

void fuzz_versions(const std::string& written) {
  if (const auto version = parse_version(written)) require(!version->str().empty());
  FakeSources sources;
  sources.files["requirements.txt"] = split(written, "\n");
  answer_or_refuse([&] { resolve_stack({.with = {"requirements.txt"}}, sources, "axolotl", {}); });
  resolve_stack({.with = {requirement_of(written), written}}, sources, "trl", {});
}

void fuzz_patterns(const std::string& written) {
  const std::string name = "model.language_model.layers.10.self_attn.q_proj";
  const bool is_whole = matches_glob(written, name);
  require(!is_whole || without_affix(name, "##", written).empty());
  const Pattern pattern(written);
  require(!pattern.matches(name) || pattern.matches_start(name));
}

void fuzz_interpolation(const std::string& written) {
  Settings settings;
  for (const std::string& line : split(written, "\n")) {
    const size_t sign = std::min(line.find('='), line.size() - 1);
    settings.add(line.substr(0, sign), parse_override(line.substr(sign + 1)), "fuzz.yaml");
  }
  interpolate(settings, "training", [](const std::string& name) { return std::optional(name); });
}

void fuzz_allocator(const std::string& written) {
  FakeSources sources;
  Request request = request_for("trl sft --model_name_or_path small/llama --max_length 8192");
  std::vector<std::string> unmodelled;
  parse_allocator_options(written, "", unmodelled);  // far quicker, for the many that it refuses
  request.set = {{"env.PYTORCH_CUDA_ALLOC_CONF", written}};
  estimate_of(read_job(request, sources), Depth::sketch);
}

void fuzz_launch(const std::string& written) {
  Secrets secrets;
  secrets.learn(split(written, " "));
  secrets.hide(written);
  FakeSources sources;
  read_job({.command = split(written, " "), .model = "small/llama", .gpus = "8xH100"}, sources);
}

void fuzz_slurm(const std::string& written) {
  Allocation allocation;
  apply_slurm(directive_options("#SBATCH " + written, "fuzz.sh:1"), allocation);
  FakeSources sources;
  resolve_hardware({}, sources, allocation);
}

void fuzz_docker(const std::string& written) {
  std::vector<Word> words;
  for (const std::string& word : split("docker run " + written, " ")) words.push_back({word});
  Allocation allocation;
  const auto run = read_docker_run(words, allocation);
  if (!run) return;
  require(run->length <= words.size());
  run->outside(written);
  FakeSources sources;
  resolve_hardware({.gpus = "8xH100"}, sources, allocation);
}

using Target = void (*)(const std::string&);

Target chosen_target() {
  const std::map<std::string_view, Target> targets{{"allocator", fuzz_allocator},
                                                   {"docker", fuzz_docker},
                                                   {"gguf", fuzz_gguf},
                                                   {"index", fuzz_index},
                                                   {"launch", fuzz_launch},
                                                   {"interpolation", fuzz_interpolation},
                                                   {"log", fuzz_log},
                                                   {"patterns", fuzz_patterns},
                                                   {"sizes", fuzz_sizes},
                                                   {"slurm", fuzz_slurm},
                                                   {"versions", fuzz_versions}};
  const char* name = std::getenv("WILLFIT_FUZZ_TARGET");
  return targets.at(name ? name : "log");
}

}  // namespace
}  // namespace willfit::testing

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto target = willfit::testing::chosen_target();
  willfit::testing::answer_or_refuse([&] { target(std::string(data, data + size)); });
  return 0;
}
