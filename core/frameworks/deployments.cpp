#include "frameworks/deployments.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "engines/rank_weights.h"
#include "models/families.h"
#include "models/packing.h"
#include "settings/model_lookup.h"

namespace willfit {
namespace {

constexpr double most_host_gib = 1 << 20;
constexpr std::string_view methods_of_checkpoints =
    "awq awq_marlin auto_awq gptq gptq_marlin auto_gptq marlin moe_wna16 auto-round compressed-tensors fbgemm_fp8 "
    "modelopt modelopt_fp4 modelopt_fp8 w8a8_int8";

std::string usual_spelling(std::string name, std::span<const SettingAlias> aliases) {
  if (name.starts_with("env.")) return name;
  std::ranges::replace(name, '-', '_');
  const size_t dot = std::min(name.find('.'), name.size());
  const auto alias = std::ranges::find(aliases, std::string_view(name).substr(0, dot), &SettingAlias::written);
  return alias == aliases.end() ? name : std::string(alias->name) + name.substr(dot);
}

// One layer of the target's shape, as most published heads are.
Value usual_eagle_config(const Architecture& target) {
  return Value::Map{{"model_type", "llama"},
                    {"num_hidden_layers", 1},
                    {"vocab_size", target.vocabulary},
                    {"hidden_size", target.hidden},
                    {"intermediate_size", target.intermediate},
                    {"num_attention_heads", target.heads},
                    {"num_key_value_heads", target.key_heads},
                    {"head_dim", target.head_width}};
}

// The speculators library keeps the layer's keys in a section of their own.
void read_eagle(Reader& reader, const Named& setting, const std::string& name, Draft& draft) {
  constexpr int64_t usual_vocabulary = 32000;
  const Architecture& target = reader.job.architecture;
  const bool is_third = draft.kind == Draft::Kind::eagle3;
  Document document;
  try {
    document = find_model(name, setting.where, reader.sources).config;
  } catch (const BadInput&) {
    reader.assume(
        text("The config of {} is not here, so it was taken to be one layer of the model's own shape.", name));
    document.content = usual_eagle_config(target);
    document.name = setting.where;
    draft.vocabulary = is_third ? usual_vocabulary : 0;
  }
  const ModelConfig config(document.content, document.name);
  const bool is_nested = config.has("transformer_layer_config");
  Architecture model = read_architecture(is_nested ? config.section("transformer_layer_config") : config);
  if (is_third && draft.vocabulary == 0) draft.vocabulary = config.size("draft_vocab_size", model.vocabulary);
  draft.model = std::make_shared<Architecture>(std::move(model));
}

std::string weights_format(const Deployment& options, const Architecture& model) {
  if (model.packing) return model.packing->description();
  return std::string(options.bitsandbytes_4bit ? "4-bit" : name_of(options.dtype));
}

std::string describe_requests(const std::vector<HeldRequests>& requests, int64_t most_running, const Named& cap) {
  std::vector<std::string> pieces;
  for (const auto& [tokens, count] : requests) {
    if (count == 0) continue;
    pieces.push_back(pieces.empty() ? text("{} request{} of {} tokens", with_commas(count), count == 1 ? "" : "s",
                                           with_commas(tokens))
                                    : text("{} of {}", with_commas(count), with_commas(tokens)));
  }
  if (pieces.empty()) return {};
  const bool is_capped = requests.back().count > most_running;
  return text(" That is {}{}.", join(pieces, ", or "),
              is_capped ? text(", but {} lets {} run at once", cap.name, with_commas(most_running)) : "");
}

}  // namespace

// Of two spellings, the one given last counts.
void unify_spellings(Settings& settings, std::span<const SettingAlias> aliases) {
  std::map<std::string, std::string> written_as;
  for (const Settings::Setting& setting : settings.unused()) {
    const auto [entry, is_new] = written_as.try_emplace(usual_spelling(setting.name, aliases), setting.name);
    if (!is_new) settings.remove(std::exchange(entry->second, setting.name));
  }
  for (const auto& [name, written] : written_as) {
    if (name == written) continue;
    settings.translate(name, written);
    settings.translate(name.substr(0, name.find('.')), written.substr(0, written.find('.')));
  }
}

std::string spell_setting(const Named& setting, const std::string& value, bool is_command_line) {
  std::string name = setting.name;
  const bool is_word = !value.empty() && std::isalpha(static_cast<unsigned char>(value.front())) != 0;
  if (!is_command_line)
    return is_word ? text("{}=\"{}\"", name, value) : text("{}={}", name, value.empty() ? "True" : value);
  std::ranges::replace(name, '_', '-');
  return text("--{}{}{}", name, value.empty() ? "" : " ", value);
}

std::string any_one_of(const std::vector<std::string>& choices) {
  if (choices.size() < 2) return join(choices, "");
  return text("any one of {} or {}", join({choices.begin(), choices.end() - 1}, ", "), choices.back());
}

// vLLM's engine/arg_utils.py: human_readable_int.
std::optional<int64_t> read_readable_count(Settings& settings, std::string_view key, int64_t most) {
  const std::string written(trim(settings.spelling(key)));
  constexpr std::string_view units = "kmgKMG";
  const size_t unit = written.empty() ? std::string_view::npos : units.find(written.back());
  const auto number =
      unit == std::string_view::npos ? std::nullopt : parse_number(written.substr(0, written.size() - 1));
  if (number) {
    settings.rewrite(key, std::floor(*number * std::pow(unit < 3 ? 1000 : 1024, static_cast<double>((unit % 3) + 1))));
  }
  return settings.count(key, 1, most);
}

std::optional<int64_t> read_host_gib(Settings& settings, std::string_view key) {
  const auto gib = settings.number(key);
  if (!gib) return std::nullopt;
  if (*gib < 0 || *gib > most_host_gib) {
    throw BadInput(text("{} must be a size in GiB, not {:g}", key, *gib), settings.named(key).where);
  }
  return from_gib(*gib);
}

std::optional<double> read_share_of_card(Settings& settings, std::string_view key) {
  const auto share = settings.number(key);
  if (share && (*share <= 0 || *share > 1)) {
    const Named setting = settings.named(key);
    throw BadInput(text("{} is a share of the card, above 0 and at most 1, not {:g}", setting.name, *share),
                   setting.where);
  }
  return share;
}

std::optional<DType> read_engine_dtype(Settings& settings, std::string_view key) {
  const std::string dtype = settings.choice(key, "auto half float16 bfloat16 float float32").value_or("auto");
  if (dtype == "auto") return std::nullopt;
  if (dtype == "bfloat16") return DType::bfloat16;
  return has_word("float float32", dtype) ? DType::float32 : DType::float16;
}

bool read_fp8_cache(Reader& reader) {
  const std::string dtype = reader.settings.word("kv_cache_dtype").value_or("auto");
  const auto& packing = reader.job.architecture.packing;
  if (dtype == "auto") return packing && packing->has_float8_cache;
  if (has_word("bfloat16 bf16 float16", dtype)) return false;
  if (has_word("fp8 fp8_e4m3 fp8_e5m2 fp8_ds_mla", dtype)) return true;
  throw NotModelled(text("a KV cache in '{}' is not modelled. These are: auto, fp8, fp8_e4m3, fp8_e5m2", dtype),
                    reader.settings.named("kv_cache_dtype").where);
}

bool read_engine_quantization(Reader& reader) {
  Settings& settings = reader.settings;
  const Named setting = settings.named("quantization");
  std::string method = lower(settings.word("quantization").value_or(""));
  if (settings.word("load_format") == "bitsandbytes") method = "bitsandbytes";
  auto& packing = reader.job.architecture.packing;
  if (packing) return packing->method == "bitsandbytes" && packing->usual_format().bits == 4;
  if (has_word("fp8 w8a8_fp8 fp8_per_tensor", method)) {
    const WeightFormat format{
        .kind = WeightFormat::Kind::float8, .bits = 8, .rows = 0, .scales = DType::float32, .activation_bits = 8};
    packing = std::make_shared<Packing>("fp8", setting.where, std::vector<Packing::Rule>{{.format = format}});
  } else if (has_word(methods_of_checkpoints, method)) {
    reader.refuse(setting, text("{} is {}, and {} does not come quantised.", setting.name, method, reader.out.model),
                  "Name an upload that is, or remove the setting.");
  } else if (!method.empty() && !has_word("none bitsandbytes", method)) {
    throw NotModelled(text("quantising by '{}' while loading is not modelled. fp8 and bitsandbytes are", method),
                      setting.where);
  }
  return method == "bitsandbytes";
}

Draft read_draft(Reader& reader, Draft::Kind kind, std::string_view key, int64_t tokens) {
  using enum Draft::Kind;
  Draft draft{.kind = kind, .tokens = tokens};
  const Named setting = reader.settings.named(key);
  const std::string name = reader.settings.word(key).value_or("");
  if (kind == own_layers && reader.job.architecture.draft_layers == 0) {
    reader.refuse(setting, text("{} has no layers for multi-token prediction.", reader.out.model),
                  "Name a draft model, or use n-grams.");
  }
  if (kind <= own_layers) return draft;
  if (name.empty()) {
    reader.need(setting.name, "OWNER/DRAFT");
    return {};
  }
  if (kind == model) {
    const Document config = find_model(name, setting.where, reader.sources).config;
    draft.model = std::make_shared<Architecture>(read_architecture(ModelConfig(config.content, config.name)));
  } else {
    read_eagle(reader, setting, name, draft);
  }
  return draft;
}

Gpu place_workers(Reader& reader, std::string_view engine, int64_t workers, int64_t nodes, const Named& sizes) {
  Reading& out = reader.out;
  const int64_t cards = std::ssize(out.cards) * nodes;
  if (workers > cards) {
    reader.report({.code = "too-many-ranks",
                   .severity = Severity::error,
                   .settings = {sizes},
                   .message = text("{} starts {} workers, and there {}.", engine, workers,
                                   cards == 1 ? "is 1 card" : text("are {} cards", cards)),
                   .fix = "Lower the parallel sizes, or name all the cards with --gpus and --nodes."});
  }
  const int64_t on_node = std::min(workers, std::ssize(out.cards));
  reader.job.parallelism = {.ranks = workers, .ranks_on_node = on_node};
  out.cards.resize(on_node);
  return std::ranges::min(out.cards, {}, [](const Gpu& gpu) { return gpu.capacity - gpu.in_use; });
}

void check_split(Reader& reader, const Named& setting, int64_t cards, std::string_view pipeline_key) {
  const Architecture& model = reader.job.architecture;
  if (splits_evenly(model, cards)) return;
  reader.refuse(setting,
                text("{} attention heads and {} key-value heads cannot be split over {} cards.", model.heads,
                     model.key_heads, cards),
                text("Choose a number that divides them, or use {}.", pipeline_key));
}

std::string describe_engine_weights(const Deployment& options, const Architecture& model, int64_t parameters) {
  const int64_t shares = options.expert_ranks() * options.pipeline_parallel;
  const bool lacks_towers = model.vision && !options.loads_towers;
  return text("{}{}{:.2f}B parameters, {}{}{}{}", options.expert_replicas > 1 ? "at least " : "",
              shares > 1 ? text("1/{} of ", shares) : "", static_cast<double>(parameters) / 1e9,
              weights_format(options, model), lacks_towers ? ", less the tower" : "",
              options.lora_rank > 0 ? ", and LoRA slots" : "",
              options.draft.kind > Draft::Kind::lookup ? ", and the draft" : "");
}

std::string describe_formats(const Deployment& options, const Architecture& model) {
  return text("{} weights, {} cache", weights_format(options, model),
              options.fp8_cache ? "fp8" : name_of(options.dtype));
}

std::vector<std::string> describe_layout(const Deployment& options) {
  constexpr std::array drafts{"", "n-grams", "its own draft layers", "EAGLE", "EAGLE-3", "a draft model"};
  std::vector<std::string> pieces;
  if (options.tensor_parallel > 1) pieces.push_back(text("tensor parallel over {} GPUs", options.tensor_parallel));
  if (options.expert_replicas > 1 || (options.keeps_experts_whole && options.tensor_parallel > 1)) {
    pieces.push_back(text("experts over {} GPUs", options.expert_ranks()));
  }
  if (options.pipeline_parallel > 1) pieces.push_back(text("{} pipeline stages", options.pipeline_parallel));
  if (options.draft.kind != Draft::Kind::none) {
    pieces.push_back(text("{} ahead by {}",
                          options.draft.tokens == 1 ? "1 token" : text("{} tokens", options.draft.tokens),
                          drafts[static_cast<size_t>(options.draft.kind)]));
  }
  return pieces;
}

std::vector<HeldRequests> count_requests(int64_t tokens, const std::function<int64_t(int64_t tokens)>& held) {
  std::vector<HeldRequests> requests{{tokens, held(tokens)}};
  for (const int64_t shorter : {32768, 8192, 2048}) {
    if (2 * shorter <= tokens) requests.push_back({shorter, held(shorter)});
  }
  return requests;
}

std::string describe_pool(const Outcome& outcome, int64_t pool_bytes, int64_t most_running, const Named& cap) {
  const EngineFigures figures = outcome.engine.value_or(EngineFigures{});
  return text("On this card it takes about {}. Its pool of {} holds {} tokens.{}", format_bytes(outcome.device_peak),
              format_bytes(pool_bytes), with_commas(figures.kv_tokens),
              describe_requests(figures.requests, most_running, cap));
}

void note_engine_parts(Serving& serving, const std::string& weights, const std::string& step) {
  const auto note = [&](Part part) -> std::string& { return serving.part_notes[static_cast<size_t>(part)]; };
  note(Part::weights) = weights;
  note(Part::kv_cache) = "the pool";
  note(Part::activations) = note(Part::logits) = step;
  note(Part::graphs) = "sized from public logs";
}

int64_t longest_that_passes(int64_t context, const std::function<bool(int64_t tokens)>& passes) {
  constexpr int64_t step = 128;
  int64_t bad = ceil_div(context, step);
  int64_t good = 1;
  if (bad == 1 || !passes(step)) return 0;
  while (bad - good > 1) {
    const int64_t middle = good + ((bad - good) / 2);
    (passes(middle * step) ? good : bad) = middle;
  }
  return good * step;
}

int64_t largest_image_tokens(const Architecture::Vision& vision, std::optional<int64_t> most_pixels) {
  const int64_t side = vision.patch * vision.merge;
  if (vision.tokens > 0) return vision.tokens;
  return std::max<int64_t>(most_pixels.value_or(vision.most_pixels) / (side * side), 1);
}

}  // namespace willfit
