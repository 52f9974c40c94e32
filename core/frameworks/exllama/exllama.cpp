// ExLlamaV2's example scripts (model_init.py has their flags), and scripts that build an ExLlamaV2 themselves.
#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/engine_options.h"
#include "frameworks/exllama/server.h"
#include "frameworks/frameworks.h"
#include "frameworks/model_names.h"
#include "models/config.h"

namespace willfit {
namespace {

struct CacheKind {
  std::string_view name;   // after "ExLlamaV2Cache_"
  std::string_view flags;  // of chat.py
  int64_t key_bits;
  int64_t value_bits;
  bool has_scales;
};

constexpr auto cache_kinds = std::to_array<CacheKind>({{"8bit", "cache_8bit c8", 8, 8, false},
                                                       {"q4", "cache_q4 cq4", 4, 4, true},
                                                       {"q6", "cache_q6 cq6", 8, 4, true},
                                                       {"q8", "cache_q8 cq8", 8, 8, true}});

// The 4.25 of "4.25bpw", "4_25bpw" or "-exl2-4_25".
std::optional<double> bits_named_in(const std::string& written) {
  const std::string name = lower(written);
  constexpr std::string_view number = "0123456789._";
  std::string digits;
  if (const size_t end = name.rfind("bpw"); end != std::string::npos && end > 0) {
    const size_t start = name.find_last_not_of(number, end - 1) + 1;
    digits = name.substr(start, end - start);
    if (start >= 3 && name.compare(start - 3, 5, "exl2_") == 0) digits.erase(0, 2);
  } else if (const size_t mark = name.rfind("exl2"); mark != std::string::npos && mark + 5 < name.size()) {
    digits = name.substr(mark + 5, name.find_first_not_of(number, mark + 5) - mark - 5);
  }
  const auto bits = parse_number(join(split(digits, "._"), "."));
  return bits && *bits >= 1 && *bits <= 16 ? bits : std::nullopt;
}

FoundModel find_exl2(Reader& reader, const std::string& name, const std::string& where) {
  if (auto config = reader.sources.local_model(name)) return {name, *config};
  const bool is_copy = lower(name).find("exl2") != std::string::npos || bits_named_in(name);
  try {
    return find_model(name, where, reader.sources);
  } catch (const BadInput&) {
    // Their repositories keep each size on a branch, and often nothing on the first.
    auto base = is_copy ? model_named_in(name, reader.sources) : std::nullopt;
    if (!base) throw;
    reader.assume(text("{} is not here, so it was given the shapes of {}.", name, base->name));
    return *base;
  }
}

// The converter mixes in some groups of 8 bits, and adds scales (qparams_headoptions).
double head_bits_for(int64_t asked) {
  constexpr std::array<double, 7> bits{2.73, 3.28, 4.43, 5.18, 6.33, 8.03, 8.03};
  return bits[asked - 2];
}

void read_weights(Reader& reader, ExllamaRun& run) {
  Settings& settings = reader.settings;
  const Named folder = find_option(reader, {"model_dir m model"});
  const std::string written = settings.word(folder.name).value_or("");
  const std::string& option = reader.request.model;
  if (written.empty() && option.empty()) {
    reader.need("model_dir", "FOLDER");
    reader.stop_if_missing();
  }
  const FoundModel found =
      option.empty() ? find_exl2(reader, written, folder.where) : find_exl2(reader, option, "--model");
  reader.out.model = found.name;
  reader.job.architecture = architecture_of(found);
  if (reader.job.architecture.rotary_width == 0) {
    throw NotModelled(text("'{}' is not modelled under ExLlamaV2", reader.job.architecture.type), folder.where);
  }

  const ModelConfig config(found.config.content, found.config.name);
  const Named asked = find_option(reader, {"bits bpw"});
  std::optional<double> bits = settings.number(asked.name);
  int64_t head = (written + option).find("h8") == std::string::npos ? 6 : 8;
  if (config.has("quantization_config")) {
    const ModelConfig quantization = config.section("quantization_config");
    if (const std::string method = quantization.word("quant_method", "exl2"); method != "exl2") {
      throw NotModelled(text("{} weights are not modelled under ExLlamaV2, only EXL2", method), found.config.name);
    }
    if (!bits && quantization.has("bits")) bits = quantization.number("bits", 0);
    head = quantization.size("head_bits", head, 8, 2);
  }
  if (!bits) bits = bits_named_in(option);
  if (!bits) bits = bits_named_in(written);
  if (!bits) reader.need("bits", "BITS-A-WEIGHT");
  run.bits = bits.value_or(16);
  if (run.bits < 1 || run.bits > 16) throw BadInput(text("bits must be from 1 to 16, not {}", run.bits), asked.where);
  run.head_bits = run.bits == 16 ? 16 : head_bits_for(settings.count("head_bits", 2, 8).value_or(head));
}

void read_cache(Reader& reader, ExllamaRun& run) {
  const Named setting = find_option(reader, {"cache cache_mode"});
  std::string name = lower(reader.settings.spelling(setting.name));
  if (name.starts_with("exllamav2cache")) name.erase(0, std::string_view("exllamav2cache_").size());
  if (name == "tp") throw NotModelled("ExLlamaV2's tensor parallelism is not modelled yet", setting.where);
  if (!name.empty() && !has_word("fp16 8bit q4 q6 q8", name)) {
    throw BadInput(text("{} must be one of fp16, 8bit, q4, q6, q8, not '{}'", setting.name, name), setting.where);
  }
  for (const CacheKind& kind : cache_kinds) {
    const bool is_flagged = reader.settings.flag(find_option(reader, {kind.flags}).name).value_or(false);
    if (name.empty() ? !is_flagged : name != kind.name) continue;
    run.key_bits = kind.key_bits;
    run.value_bits = kind.value_bits;
    run.cache_has_scales = kind.has_scales;
  }
}

void read_split(Reader& reader, const Command& command, ExllamaJob& job) {
  const Named setting = find_option(reader, {"gpu_split gs"});
  const std::string written = reader.settings.spelling(setting.name);
  const bool has_own_script = !command.entry.empty() || command.program.empty();
  job.run.splits_itself = written == "auto" || (written.empty() && has_own_script);
  if (written.empty() && has_own_script) reader.assume("It loads with load_autosplit. For load(), --set gpu_split=99.");
  if (job.run.splits_itself || written.empty()) {
    for (const Gpu& gpu : reader.out.cards)
      job.budgets.push_back(gpu.capacity - gpu.in_use - from_gib(gpu.context.usual));
    if (!job.run.splits_itself) job.budgets.resize(1);
    return;
  }
  for (const std::string& item : split(written, ",[]")) {
    const double gib = parse_number(item).value_or(-1);
    if (gib < 0 || gib > 1e6 || job.budgets.size() == reader.out.cards.size()) {
      throw BadInput(
          text("{} must be auto, or GiB for at most {} cards, not {}", setting.name, reader.out.cards.size(), written),
          setting.where);
    }
    job.budgets.push_back(from_gib(gib));
  }
}

void read(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  settle_version(reader, "exllamav2", {0, 1, 0}, {0, 3, 2});
  run_as_one_process(reader.out);
  reader.refuse_methods("tensor_parallel tp load_q4 lq4");
  ExllamaJob job{.length = find_option(reader, {"max_seq_len length l"})};
  ExllamaRun& run = job.run;
  read_weights(reader, run);
  const auto count = [&](std::string_view names, int64_t usual) {
    return settings.count(find_option(reader, {names}).name, 1, 1 << 24).value_or(usual);
  };
  run.length = count(job.length.name, reader.job.architecture.positions);
  if (!settings.has(job.length.name)) {
    reader.assume(
        text("With no length given, the cache is for all {} tokens that the model takes.", with_commas(run.length)));
  }
  run.batch = count("batch_size max_batch_size", 1);
  run.cache_tokens = count("cache_size", run.length) * run.batch;
  const bool saves = settings.flag(find_option(reader, {"low_mem lm"}).name).value_or(false);
  run.chunk = count("chunk_size chunk max_input_len", saves ? 1024 : 2048);
  run.logit_rows = count("max_output_len", script_of(command) == "chat.py" ? 16 : run.chunk);
  read_cache(reader, run);
  read_split(reader, command, job);
  reader.assume("FlashAttention is installed.");
  reader.out.server = make_exllama_server(std::move(job));
}

bool recognises(const Command& command, std::string_view script, const Settings& settings) {
  return command.entry == "ExLlamaV2" ||
         (has_word("chat.py test_inference.py", script) && (settings.has("m") || settings.has("model_dir")));
}

}  // namespace

const Framework exllamav2{
    .name = "exllamav2",
    .harmless =
        "amnesia bn botname fast_safetensors fst ignore_compatibility ic max_response_tokens maxr mode p "
        "print_timings prompt pt ra repetition_penalty rope_* rs ry sp system_prompt t temp temperature tokens "
        "top_* topk topp un username max_new_tokens",
    .recognises = recognises,
    .read = read};

}  // namespace willfit
