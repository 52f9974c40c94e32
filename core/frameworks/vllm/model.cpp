#include <algorithm>
#include <array>

#include "base/text.h"
#include "frameworks/deployments.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/version_rule.h"
#include "frameworks/vllm/settings.h"
#include "models/config.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

struct ModelHabits {
  bool starts_longrope_short = false;
  bool scales_yarn = true;
  bool fits_length = false;
  bool has_bitsandbytes = true;
  bool runs_type = true;
};

using ModelRule = VersionRule<ModelHabits>;
constexpr std::array model_rules{
    ModelRule{"vllm", {0, 11, 0}, [](ModelHabits& h) { h.runs_type = false; }, "mllama"},
    ModelRule{"vllm", {0, 11, 1}, [](ModelHabits& h) { h.starts_longrope_short = true; }},
    ModelRule{"vllm", {0, 14, 0}, [](ModelHabits& h) { h.fits_length = true; }},
    ModelRule{"vllm", {0, 28, 0}, [](ModelHabits& h) { h.has_bitsandbytes = false; }},
    ModelRule{"vllm", {0, 30, 0}, [](ModelHabits& h) { h.scales_yarn = false; }},
};

struct Rope {
  std::string type;
  double factor = 1;
  int64_t original_positions = 0;
};

// The job's own scaling replaces the config's.
Rope read_rope(Settings& settings, const ModelConfig& config, int64_t positions) {
  const Named own = settings.named("rope_scaling hf_overrides.rope_scaling hf_overrides.rope_parameters");
  Value::Map entries;
  for (const Settings::Setting& setting : settings.below(own.name)) {
    settings.skip(setting.name);
    entries.push_back({setting.name.substr(own.name.size() + 1), setting.value});
  }
  const Value given(entries);
  const std::string key = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  if (entries.empty() && !config.has(key)) return {};
  const ModelConfig rope = entries.empty() ? config.section(key) : ModelConfig(given, own.where);
  constexpr std::string_view original = "original_max_position_embeddings";
  return {.type = rope.word("rope_type", rope.word("type", "")),
          .factor = rope.number("factor", 1),
          .original_positions = rope.size(original, config.size(original, positions))};
}

int64_t times(int64_t positions, double factor) {
  return static_cast<int64_t>(
      std::clamp(static_cast<double>(positions) * factor, 1.0, static_cast<double>(most_tokens)));
}

// config/model.py: _get_and_verify_max_len.
int64_t longest_allowed(const Architecture& model, const Rope& rope, const ModelHabits& habits) {
  const bool is_yarn = rope.type == "yarn";
  if (has_word("su longrope llama3", rope.type) || model.type.starts_with("gemma3") ||
      (is_yarn && !habits.scales_yarn)) {
    return model.positions;
  }
  return times(is_yarn ? rope.original_positions : model.positions, rope.factor);
}

// Gemma 3's windowed layers have an unscaled table of their own.
int64_t rotary_rows(const Architecture& model, const Rope& rope) {
  const int64_t scaled = rope.type == "linear" ? times(model.positions, rope.factor) : model.positions;
  return scaled + (model.type.starts_with("gemma3") ? model.positions : 0);
}

void read_length(Reader& reader, VllmJob& job, const ModelConfig& config, const ModelHabits& habits) {
  Settings& settings = reader.settings;
  const Architecture& model = reader.job.architecture;
  const Named& setting = job.names.length;

  const Rope rope = read_rope(settings, config, model.positions);
  const int64_t allowed = longest_allowed(model, rope, habits);
  job.rotary_rows = rotary_rows(model, rope);

  job.fits_length = has_word("auto -1", lower(settings.spelling("max_model_len")));
  if (job.fits_length && !habits.fits_length) {
    reader.refuse(setting, text("vllm {} cannot choose {} by itself.", reader.version("vllm").str(), setting.name),
                  "Give a number.");
  }
  std::optional<int64_t> asked;
  if (!job.fits_length) asked = read_readable_count(settings, "max_model_len", most_tokens);
  const bool starts_short = habits.starts_longrope_short && rope.type == "longrope";
  job.asked.max_model_len = asked.value_or(starts_short ? rope.original_positions : allowed);
  if (!asked && !job.fits_length) {
    reader.assume(text("The context is the model's own, {} tokens, since {} is not set.",
                       with_commas(job.asked.max_model_len.value_or(0)), setting.name));
  }
  if (asked && *asked > allowed && reader.variable("VLLM_ALLOW_LONG_MAX_MODEL_LEN") != "1") {
    reader.refuse(
        setting,
        text("{} is {}, and the model's config allows {}.", setting.name, with_commas(*asked), with_commas(allowed)),
        "Lower it, or scale the rotary embedding through hf_overrides.");
  }
}

// models/config.py: some checkpoints name the dtype of their recurrent state.
void read_state_dtype(VllmJob& job, const ModelConfig& config) {
  const std::string dtype = config.word("mamba_ssm_dtype", config.word("mamba_ssm_cache_dtype", ""));
  if (!job.state_dtype && !dtype.empty()) job.state_dtype = dtype == "float32" ? DType::float32 : DType::float16;
}

}  // namespace

void read_vllm_model(Reader& reader, VllmJob& job) {
  Settings& settings = reader.settings;
  const std::string& option = reader.request.model;
  const std::string name = option.empty() ? settings.word("model").value_or("") : option;
  if (name.empty()) {
    reader.need("model", "OWNER/MODEL");
    return;
  }
  const FoundModel found = find_model(name, option.empty() ? settings.named("model").where : "--model", reader.sources);
  const ModelConfig config(found.config.content, found.config.name);
  reader.read_model("model", "hf_overrides");
  job.asked.bitsandbytes_4bit = read_engine_quantization(reader);
  job.asked.fp8_cache = read_fp8_cache(reader);
  read_vllm_speculation(reader, job);
  ModelHabits habits;
  apply_rules<ModelHabits>(model_rules, reader.out.stack, reader.job.architecture.type, habits);
  if (!habits.runs_type) {
    reader.refuse(settings.named("model"), text("Only the V0 engine runs {}, and this release has none.", name),
                  "Use vllm 0.10.2, or SGLang.");
  }
  const ModelConfig language = config.has("text_config") ? config.section("text_config") : config;
  read_length(reader, job, language, habits);
  read_state_dtype(job, language);
  if (job.asked.bitsandbytes_4bit && !habits.has_bitsandbytes) {
    reader.assume(text("vllm {} has no bitsandbytes of its own, so a plugin brings it.", reader.version("vllm").str()));
  }
}

}  // namespace willfit
