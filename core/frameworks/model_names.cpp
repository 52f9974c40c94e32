#include "frameworks/model_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "engines/quant_mix.h"
#include "frameworks/frameworks.h"
#include "models/families.h"

namespace willfit {
namespace {

// Models with the shapes of a known one.
constexpr auto twins = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"DeepSeek-R1-Distill-Llama-8B", "Llama-3.1-8B"},
    {"DeepSeek-R1-Distill-Llama-70B", "Llama-3.3-70B"},
    {"DeepSeek-R1-Distill-Qwen-14B", "Qwen2.5-14B"},
    {"DeepSeek-R1-Distill-Qwen-32B", "Qwen2.5-32B"},
    {"QwQ-32B", "Qwen2.5-32B"},
    {"Qwen2.5-1.5B", "Qwen2-1.5B"},
    {"Qwen2.5-72B", "Qwen2-72B"},
    {"Qwen2-7B", "Qwen2.5-7B"},
});

struct Library {
  std::string_view name;
  std::string_view model;  // a known one, or a hub id. The tag's size takes the place of a star
  std::string_view usual_size;
  std::string_view mix = "q4_k_m";
  std::string_view sizes = {};  // where the row is for these alone
};

// The first row that applies wins.
constexpr auto library = std::to_array<Library>({
    {"codellama", "CodeLlama-*", "7b", "q4_0"},
    {"deepseek-coder", "deepseek-coder-*", "1.3b", "q4_0"},
    {"deepseek-r1", "Qwen3-8B", "8b", "q4_k_m", "8b"},
    {"deepseek-r1", "Llama-3.3-70B", "8b", "q4_k_m", "70b"},
    {"deepseek-r1", "DeepSeek-V3", "8b", "q4_k_m", "671b"},
    {"deepseek-r1", "DeepSeek-R1-Distill-Qwen-*", "8b"},
    {"devstral", "Devstral-Small", "24b"},
    {"gemma2", "gemma-2-*", "9b", "q4_0"},
    {"gemma3", "gemma-3-*", "4b", "q8_0", "270m"},
    {"gemma3", "gemma-3-*", "4b"},
    {"gemma4", "google/gemma-4-26B-A4B", "", "q4_k_m", "26b"},
    {"gemma4", "google/gemma-4-*-it", "e4b"},
    {"glm-4.7-flash", "GLM-4.7-Flash", "30b"},
    {"gpt-oss", "gpt-oss-*", "20b", "bf16"},
    {"granite3.3", "granite-3.3-*", "8b"},
    {"llama2", "Llama-2-*", "7b", "q4_0"},
    {"llama3", "Llama-3-*", "8b", "q4_0"},
    {"llama3.1", "Llama-3.1-*", "8b"},
    {"llama3.2", "Llama-3.2-*", "3b", "q8_0", "1b"},
    {"llama3.2", "Llama-3.2-*", "3b"},
    {"llama3.3", "Llama-3.3-*", "70b"},
    {"magistral", "Magistral-Small", "24b"},
    {"mistral", "Mistral-7B-Instruct-v0.3", "7b"},
    {"mistral-nemo", "Mistral-Nemo", "12b", "q4_0"},
    {"mistral-small", "Mistral-Small-*", "24b"},
    {"mistral-small3.1 mistral-small3.2", "mistralai/Mistral-Small-3.1-24B-Instruct-2503", "24b"},
    {"mixtral", "Mixtral-*", "8x7b", "q4_0"},
    {"nemotron-3-nano", "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "30b"},
    {"phi3", "Phi-3-mini-4k", "3.8b", "q4_0", "3.8b mini"},
    {"phi3.5", "Phi-3.5-mini", "3.8b", "q4_0"},
    {"phi4", "phi-4", "14b"},
    {"phi4-mini", "Phi-4-mini", "3.8b"},
    {"qwen2", "Qwen2-*", "7b", "q4_0"},
    {"qwen2.5 qwen2.5-coder", "Qwen2.5-*", "7b"},
    {"qwen3 qwen3-coder", "Qwen3-30B-A3B-Instruct-2507", "", "q4_k_m", "30b"},
    {"qwen3-coder", "Qwen3-30B-A3B-Instruct-2507", "30b", "q4_k_m", "30b"},
    {"qwen3", "Qwen3-235B-A22B", "", "q4_k_m", "235b"},
    {"qwen3", "Qwen3-*", "8b"},
    {"qwen3-next", "Qwen/Qwen3-Next-80B-A3B-Instruct", "80b"},
    {"qwen3-vl", "Qwen/Qwen3-VL-30B-A3B-Instruct", "", "q4_k_m", "30b"},
    {"qwen3-vl", "Qwen/Qwen3-VL-*-Instruct", "8b"},
    {"qwen3.5 qwen3.6", "Qwen/Qwen3.5-35B-A3B", "", "q4_k_m", "35b"},
    {"qwen3.5", "Qwen/Qwen3.5-122B-A10B", "", "q4_k_m", "122b"},
    {"qwen3.5", "Qwen/Qwen3.5-*", "9b", "q8_0", "0.8b 2b"},
    {"qwen3.5", "Qwen/Qwen3.5-*", "9b"},
    {"qwen3.6", "Qwen/Qwen3.6-*", ""},
    {"qwq", "QwQ-32B", "32b"},
    {"smollm2", "SmolLM2-*", "1.7b", "q8_0", "1.7b"},
    {"smollm2", "SmolLM2-*", "1.7b", "f16"},
    {"tinyllama", "TinyLlama-*", "1.1b", "q4_0"},
    {"yi", "Yi-*", "6b", "q4_0"},
});

// "Qwen2.5-14B" is qwen, 2.5, 14, b.
std::vector<std::string> pieces_of(std::string_view name) {
  const std::string lowered = lower(name);
  const auto is_digit = [&](size_t at) { return at < lowered.size() && lowered[at] >= '0' && lowered[at] <= '9'; };
  std::string spaced;
  for (size_t i = 0; i < lowered.size(); ++i) {
    const bool is_point = lowered[i] == '.' && i > 0 && is_digit(i - 1) && is_digit(i + 1);
    if (i > 0 && !is_point && is_digit(i) != is_digit(i - 1) && spaced.back() != '.') spaced += ' ';
    spaced += is_point || std::isalnum(static_cast<unsigned char>(lowered[i])) ? lowered[i] : ' ';
  }
  return split(spaced, " ");
}

// Without the words, revisions and dates that leave a model's shapes as they are.
std::vector<std::string> shape_pieces(std::string_view name) {
  std::vector<std::string> kept;
  const auto pieces = pieces_of(name);
  for (size_t i = 0; i < pieces.size(); ++i) {
    const bool is_date = pieces[i].size() == 4 && pieces[i].find_first_not_of("0123456789") == std::string::npos;
    const bool is_revision = pieces[i] == "v" && i > 1 && i + 1 < pieces.size();
    const bool is_dtype = pieces[i] == "bf";  // and then 16
    if (is_revision || is_dtype) ++i;
    if (!is_date && !is_revision && !is_dtype &&
        !has_word("base chat coder hf instruct it meta nvidia pt thinking", pieces[i])) {
      kept.push_back(pieces[i]);
    }
  }
  return kept;
}

bool mentions(const std::vector<std::string>& pieces, const std::vector<std::string>& part) {
  return !std::ranges::search(pieces, part).empty();
}

}  // namespace

std::string capitals(std::string name) {
  for (char& letter : name) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return name;
}

std::optional<FoundModel> model_named_in(const std::string& name, Sources& sources) {
  auto shapes = shape_pieces(name);
  for (const auto& [twin, known] : twins) {
    if (mentions(shapes, shape_pieces(twin))) shapes = shape_pieces(known);
  }
  const auto all = pieces_of(name);
  std::string best;
  std::pair<size_t, int64_t> best_score;
  for (const std::string& id : sources.known_models()) {
    const auto own = shape_pieces(file_name(id));
    if (!mentions(shapes, own)) continue;
    int64_t agreement = 0;
    for (const std::string& piece : pieces_of(id)) agreement += std::ranges::count(all, piece) > 0 ? 2 : -1;
    if (const std::pair score{own.size(), agreement}; best.empty() || score > best_score) {
      best = id;
      best_score = score;
    }
  }
  return best.empty() ? std::nullopt : std::optional(find_model(best, "", sources));
}

std::optional<NamedMix> mix_named_in(const std::string& name) {
  const auto words = split(lower(name), "-._:/\\ ");
  const auto known = quant_mix_names();
  for (size_t i = words.size(); i-- > 0;) {
    const auto word = [&](size_t ahead) { return i + ahead < words.size() ? words[i + ahead] : std::string(); };
    const std::string first = has_word("fp16 fp32", word(0)) ? "f" + word(0).substr(2) : word(0);
    const std::string two = first + "_" + word(1);
    const bool is_larger = has_word("l xl", word(2));
    for (const std::string& mix : {two + "_" + word(2), two, two + "_m", first}) {
      if (std::ranges::count(known, mix) == 0) continue;
      const bool is_plain = !is_larger || mix.ends_with("_l");
      return NamedMix{mix, is_plain && (i == 0 || words[i - 1] != "ud")};
    }
    if (two == "q8_k") return NamedMix{"q8_0", false};
  }
  return std::nullopt;
}

std::optional<LibraryModel> library_model(const std::string& name) {
  const size_t colon = std::min(name.find(':'), name.size());
  const std::string family = lower(name.substr(0, colon));
  const auto tag = split(lower(name.substr(colon)), ":-");
  const bool is_sized =
      !tag.empty() && (std::isdigit(static_cast<unsigned char>(tag[0][0])) || has_word("e2b e4b medium", tag[0]));
  for (const Library& row : library) {
    const std::string size = is_sized ? tag[0] : std::string(row.usual_size);
    const bool is_one_model = row.model.find('*') == std::string_view::npos;
    const std::string_view sizes = row.sizes.empty() && is_one_model ? row.usual_size : row.sizes;
    if (!has_word(row.name, family) || size.empty() || (!sizes.empty() && !has_word(sizes, size))) continue;
    std::string model(row.model);
    if (!is_one_model) model.replace(model.find('*'), 1, model.find('/') == std::string::npos ? size : capitals(size));
    const std::string_view usual = std::ranges::count(tag, "qat") > 0 ? "q4_0" : row.mix;
    return LibraryModel{model, mix_named_in(name.substr(colon)).value_or(NamedMix{std::string(usual)}).name};
  }
  return std::nullopt;
}

std::optional<std::string> library_name_of(const std::string& model) {
  const std::string own = lower(file_name(model));
  std::vector<std::string> sizes = split(own, "-_");
  std::erase_if(sizes, [](const std::string& piece) { return !parse_number(piece.substr(0, piece.size() - 1)); });
  for (const Library& row : library) {
    for (const std::string& size : sizes) {
      std::string name = text("{}:{}", split(row.name, " ").front(), size);
      const auto found = library_model(name);
      const bool is_same_kind = (name.find("coder") == std::string::npos) == (own.find("coder") == std::string::npos);
      if (found && is_same_kind && shape_pieces(file_name(found->model)) == shape_pieces(own)) return name;
    }
  }
  return std::nullopt;
}

Architecture architecture_of(const FoundModel& found) {
  const auto* entries = found.config.content.get<Value::Map>();
  if (!entries) throw BadInput("a model's config must be a JSON object", found.config.name);
  Value::Map config = *entries;
  std::erase_if(config, [](const Value::Entry& entry) { return entry.key == "quantization_config"; });
  const Value plain(config);
  return read_architecture(ModelConfig(plain, found.config.name));
}

}  // namespace willfit
