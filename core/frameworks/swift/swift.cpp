// swift/cli/main.py, and the arguments that all of its training commands share.
#include "frameworks/swift/swift.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "models/config.h"

namespace willfit {
namespace {

constexpr std::array swift_spans{SettingSpan{"train_type", "ms-swift", {}, {4, 1}, "tuner_type"},
                                 SettingSpan{"tuner_type", "ms-swift", {4, 0}, today, "train_type"}};

constexpr std::string_view swift_tuners =
    "lora full adalora adapter boft bone dummy fourierft ia3 llamapro longlora lora_llm reft vera";

// ModelScope's names for the owners of models. Those with none here only mirror the models of others.
constexpr auto model_owners = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"AI-ModelScope/", ""},
    {"LLM-Research/Meta-Llama-3.", "meta-llama/Llama-3."},
    {"LLM-Research/", ""},
    {"modelscope/", ""},
    {"nv-community/", "nvidia/"},
    {"openai-mirror/", "openai/"},
    {"ZhipuAI/", "zai-org/"},
});

// Such as "swift sft", or "swift cli _megatron sft" for the module that `megatron sft` runs. Empty for other programs.
std::vector<std::string> route_of(const Command& command) {
  const auto& words = command.program;
  if (words.size() > 1 && has_word("swift megatron", file_name(words[0]))) return {file_name(words[0]), words[1]};
  for (const std::string& word : words) {
    std::vector<std::string> parts = split(word.ends_with(".py") ? word.substr(0, word.size() - 3) : word, "/.");
    if (has_word(join(parts, " "), "swift") && has_word(join(parts, " "), "cli")) return parts;
  }
  return {};
}

bool uses_megatron(const std::vector<std::string>& route, const Settings& settings) {
  if (route.empty()) return settings.has("micro_batch_size") || settings.has("global_batch_size");
  return route.front() == "megatron" || has_word(join(route, " "), "_megatron");
}

void find_swift_model(Reader& reader) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("model mcore_model load");
  const Settings::Setting* given = settings.peek(setting.name);
  const std::string written = given && given->known ? settings.spelling(setting.name) : "";
  std::string name = written;
  const auto is_owner = [&](const auto& owner) { return written.starts_with(owner.first); };
  if (const auto* owner = std::ranges::find_if(model_owners, is_owner); owner != model_owners.end()) {
    name.replace(0, owner->first.size(), owner->second);
  } else if (constexpr std::string_view mark = "-mcore"; written.ends_with(mark)) {
    name = file_name(written.substr(0, written.size() - mark.size()));  // as `swift export` names its folder
  }
  const bool is_renamed = name != written && reader.request.model.empty() && !reader.sources.local_model(written);
  if (is_renamed) settings.rewrite(setting.name, name);
  reader.read_model(setting.name);
  if (!is_renamed) return;
  settings.rewrite(setting.name, written);
  settings.skip(setting.name);
  reader.assume(text("{} is {}. For another model, give --model.", written, reader.out.model));
}

SwiftTask read_swift_task(Settings& settings, bool is_rlhf) {
  const Named type = settings.named("task_type");
  const std::string kind =
      settings.choice(type.name, "causal_lm seq_cls embedding reranker generative_reranker decision")
          .value_or(settings.has("num_labels") ? "seq_cls" : "causal_lm");
  if (kind == "decision") throw NotModelled("the task decision is not modelled yet", type.where);
  if (kind == "embedding") return SwiftTask::embedding;
  if (kind.ends_with("reranker")) return kind == "reranker" ? SwiftTask::ranks : SwiftTask::ranks_by_words;
  if (!is_rlhf) return kind == "seq_cls" ? SwiftTask::labels : SwiftTask::next_token;
  const std::string method = settings.choice("rlhf_type", "dpo orpo simpo kto cpo rm ppo grpo gkd").value_or("dpo");
  if (method == "ppo") throw NotModelled("ms-swift's PPO is not modelled yet", settings.named("rlhf_type").where);
  if (method == "gkd") return SwiftTask::distillation;
  if (method == "grpo") return SwiftTask::grpo;
  if (method == "rm") return SwiftTask::reward;
  if (method == "kto") return SwiftTask::kto;
  return method == "dpo" ? SwiftTask::dpo : SwiftTask::orpo;
}

bool read_tuner_type(Reader& reader, bool is_megatron) {
  Settings& settings = reader.settings;
  const bool has_new_name = reader.version("ms-swift") >= Version{4, 0};
  const Named setting = settings.named(has_new_name ? "tuner_type train_type" : "train_type tuner_type");
  reader.out.names.lora = setting;
  const bool loads_adapter =
      settings.is_on("adapters") || settings.is_on("mcore_adapter") || settings.is_on("adapter_load");
  const bool has_plugins = settings.peek("external_plugins");  // which may add tuners
  const std::string name = (has_plugins ? settings.word(setting.name) : settings.choice(setting.name, swift_tuners))
                               .value_or(is_megatron ? "full" : "lora");
  if (!has_word("lora full", name)) {
    throw NotModelled(text("the tuner {} is not modelled yet. Only lora and full are", name), setting.where);
  }
  if (settings.choice("tuner_backend", "peft unsloth") == "unsloth") {
    throw NotModelled("Unsloth under ms-swift is not modelled yet", settings.named("tuner_backend").where);
  }
  return name == "lora" || (is_megatron && loads_adapter);
}

DType read_swift_dtype(Reader& reader) {
  reader.out.names.dtype = reader.settings.named("torch_dtype");
  const std::string name = reader.settings.loose_choice("torch_dtype", "bfloat16 float16 float32");
  return floating_dtype(name).value_or(reader.job.architecture.checkpoint_dtype);
}

// The processors of Qwen's models take their caps from the environment, to which `model_kwargs` adds.
void cap_images(Reader& reader) {
  Settings& settings = reader.settings;
  const auto& vision = reader.job.architecture.vision;
  if (!vision || settings.has("max_pixels")) return;
  const std::string tokens_key = settings.named("model_kwargs.image_max_token_num env.IMAGE_MAX_TOKEN_NUM").name;
  const std::string pixels_key = settings.named("model_kwargs.max_pixels env.MAX_PIXELS").name;
  if (const auto tokens = settings.count(tokens_key, 1, most_tokens)) {
    const int64_t side = vision->patch * vision->merge;
    settings.add("max_pixels", checked_product(*tokens, side * side), settings.named(tokens_key).where);
  } else if (settings.has(pixels_key)) {
    settings.translate("max_pixels", pixels_key);
  }
}

// template/base.py: the collators of rerankers and embeddings make several rows of one example.
void read_examples(Reader& reader, const SwiftJob& swift) {
  Settings& settings = reader.settings;
  constexpr int64_t most = 1024;
  int64_t& rows = reader.job.rows_in_example;
  if (swift.ranks_documents()) {
    rows = settings.count("env.MAX_POSITIVE_SAMPLES", 1, most).value_or(1) *
           (1 + settings.count("env.MAX_NEGATIVE_SAMPLES", 0, most).value_or(7));
    reader.assume(
        text("Each query has all {} documents that MAX_POSITIVE_SAMPLES and MAX_NEGATIVE_SAMPLES allow.", rows));
  } else if (swift.task == SwiftTask::embedding) {
    rows = 2 + settings.count("negatives", 0, most).value_or(0);
    reader.assume(
        text("Each example has an anchor, a positive and {} negatives. For others, add --set negatives=N.", rows - 2));
  } else {
    return;
  }
  settings.skip("loss_type");  // over one vector or number for each row
}

void read_swift(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  const std::vector<std::string> route = route_of(command);
  if (!route.empty() && !has_word("sft pt rlhf", route.back())) {
    throw NotModelled(text("{} is not modelled yet. Only sft, pt and rlhf are", join(route, " ")), "the command");
  }
  const bool is_megatron = uses_megatron(route, settings);
  reader.drop_unknown(swift_spans);
  find_swift_model(reader);
  reader.refuse_methods("use_ray use_galore lisa_activated_layers deepspeed_autotp_size");
  SwiftJob swift{.habits = swift_habits(reader.out.stack)};
  swift.task = read_swift_task(settings, route.empty() ? settings.has("rlhf_type") : route.back() == "rlhf");
  swift.has_adapters = read_tuner_type(reader, is_megatron);
  reader.stop_if_missing();
  swift.dtype = read_swift_dtype(reader);
  if (swift.task == SwiftTask::labels || swift.task == SwiftTask::ranks) {
    reader.job.architecture.scores = settings.count("num_labels", 1, 1 << 20).value_or(1);
  }
  read_examples(reader, swift);
  cap_images(reader);
  (is_megatron ? read_swift_megatron : read_swift_trainer)(reader, swift);
}

// It starts torchrun only if the environment asks for it.
void prepare_swift(Reader& reader, const Command& command) {
  Settings& settings = reader.settings;
  for (const Settings::Setting& variable : settings.below("ENV")) {
    const std::string name = "env" + variable.name.substr(3);
    settings.skip(variable.name);
    if (!settings.has(name)) settings.translate(name, variable.name);
  }
  if (!command.launcher.empty() || settings.has("launcher.nproc_per_node") || settings.has("env.NPROC_PER_NODE"))
    return;
  if (const auto inherited = reader.variable("NPROC_PER_NODE"); inherited || !command.program.empty()) {
    settings.add("env.NPROC_PER_NODE", inherited.value_or("1"), "");
  } else {
    reader.assume("The job starts with NPROC_PER_NODE set to the number of cards.");
  }
}

bool is_swift(const Command& command, std::string_view /*script*/, const Settings& settings) {
  if (!route_of(command).empty()) return true;
  const bool names_tuner = settings.peek("tuner_type") || settings.peek("train_type");
  const bool is_config = command.program.empty() && settings.peek("dataset");
  return settings.peek("model") && command.entry.empty() && (names_tuner || is_config);
}

}  // namespace

Named swift_row_length(const Settings& settings) {
  return settings.named(settings.is_on("packing") && settings.peek("packing_length") ? "packing_length" : "max_length");
}

void read_swift_rows(Reader& reader, const SwiftJob& swift, bool joins_rows) {
  Settings& settings = reader.settings;
  Job& job = reader.job;
  Rows& rows = job.rows;
  rows.fill_cap = settings.flag("packing").value_or(false);
  rows.packed = rows.flattened = settings.flag("padding_free").value_or(joins_rows) || rows.fill_cap;
  rows.may_differ = !rows.fill_cap;
  const Named length = swift_row_length(settings);
  settings.skip("max_length");
  const int64_t positions = settings.count("max_model_len", 1, most_tokens).value_or(job.architecture.positions);
  const auto cap = settings.count(length.name, 1, most_tokens);
  if (!cap && (rows.fill_cap || !reader.request.longest_row)) {
    reader.assume("With no max_length, only the model's own context caps a row.");
  }
  // A pack holds both sides of its pairs.
  const int64_t sides = rows.fill_cap ? job.rows_of(1) : 1;
  read_row_length(reader, length, ceil_div(cap.value_or(std::min(positions, most_tokens)), sides));
  const bool has_logits =
      job.architecture.scores == 0 && job.rows_in_example == 1 && job.loss.kind == Loss::Kind::whole_logits;
  if (swift.habits.keeps_labelled_logits && !job.megatron && has_logits && job.sequence.ranks() == 1 &&
      settings.flag("use_logits_to_keep").value_or(true)) {
    reader.assume("Every token has a label. ms-swift makes no logits for prompts, so long ones take less.");
  }
  settings.skip("use_logits_to_keep");
}

const Framework ms_swift{.name = "ms-swift",
                         .commands = "swift megatron",
                         .harmless = harmless_in_swift,
                         .recognises = is_swift,
                         .read = read_swift,
                         .prepare = prepare_swift};

}  // namespace willfit
