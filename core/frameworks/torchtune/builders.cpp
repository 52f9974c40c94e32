// torchtune's models/*/_model_builders.py and _component_builders.py.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/own_models.h"
#include "frameworks/torchtune/torchtune.h"
#include "models/config.h"

namespace willfit {
namespace {

struct Builder {
  std::string_view names;
  OwnShapes shapes;
};

// Type, vocabulary, layers, heads, key heads, hidden, intermediate, positions, tied head, head width.
// A builder without shapes takes them as arguments.
constexpr auto builders = std::to_array<Builder>({
    {"llama2 llama3 llama3_1 mistral phi3", {"llama"}},
    {"llama3_2", {.type = "llama", .tied_head = true}},
    {"qwen2", {"qwen2"}},
    {"gemma", {.type = "gemma", .tied_head = true}},
    {"gemma2", {.type = "gemma2", .tied_head = true}},
    {"code_llama2_7b", {"llama", 32016, 32, 32, 32, 4096, 11008, 16384}},
    {"code_llama2_13b", {"llama", 32016, 40, 40, 40, 5120, 13824, 16384}},
    {"code_llama2_70b", {"llama", 32016, 80, 64, 8, 8192, 28672, 16384}},
    {"gemma_2b", {"gemma", 256000, 18, 8, 1, 2048, 16384, 8192, true, 256}},
    {"gemma_7b", {"gemma", 256000, 28, 16, 16, 3072, 24576, 8192, true, 256}},
    {"gemma2_2b", {"gemma2", 256000, 26, 8, 4, 2304, 9216, 8192, true, 256}},
    {"gemma2_9b", {"gemma2", 256000, 42, 16, 8, 3584, 14336, 8192, true, 256}},
    {"gemma2_27b", {"gemma2", 256000, 46, 32, 16, 4608, 36864, 8192, true, 128}},
    {"llama2_7b", {"llama", 32000, 32, 32, 32, 4096, 11008, 4096}},
    {"llama2_13b", {"llama", 32000, 40, 40, 40, 5120, 13824, 4096}},
    {"llama2_70b", {"llama", 32000, 80, 64, 8, 8192, 28672, 4096}},
    {"llama3_8b", {"llama", 128256, 32, 32, 8, 4096, 14336, 8192}},
    {"llama3_70b", {"llama", 128256, 80, 64, 8, 8192, 28672, 8192}},
    {"llama3_1_8b", {"llama", 128256, 32, 32, 8, 4096, 14336, 131072}},
    {"llama3_1_70b llama3_3_70b", {"llama", 128256, 80, 64, 8, 8192, 28672, 131072}},
    {"llama3_1_405b", {"llama", 128256, 126, 128, 8, 16384, 53248, 131072}},
    {"llama3_2_1b", {"llama", 128256, 16, 32, 8, 2048, 8192, 131072, true}},
    {"llama3_2_3b", {"llama", 128256, 28, 24, 8, 3072, 8192, 131072, true}},
    {"mistral_7b", {"llama", 32000, 32, 32, 8, 4096, 14336, 32768}},
    {"phi3_mini", {"llama", 32064, 32, 32, 32, 3072, 8192, 4096}},
    {"phi4_14b", {"llama", 100352, 40, 40, 10, 5120, 17920, 16384}},
    {"qwen2_0_5b qwen2_5_0_5b", {"qwen2", 151936, 24, 14, 2, 896, 4864, 32768, true}},
    {"qwen2_1_5b qwen2_5_1_5b_instruct", {"qwen2", 151936, 28, 12, 2, 1536, 8960, 32768, true}},
    {"qwen2_5_1_5b_base", {"qwen2", 151936, 28, 12, 2, 1536, 8960, 131072, true}},
    {"qwen2_5_3b", {"qwen2", 151936, 36, 16, 2, 2048, 11008, 32768, true}},
    {"qwen2_7b qwen2_5_7b_instruct", {"qwen2", 152064, 28, 28, 4, 3584, 18944, 32768}},
    {"qwen2_5_7b_base", {"qwen2", 152064, 28, 28, 4, 3584, 18944, 131072}},
    {"qwen2_5_14b_instruct", {"qwen2", 152064, 48, 40, 8, 5120, 13824, 32768}},
    {"qwen2_5_14b_base", {"qwen2", 152064, 48, 40, 8, 5120, 13824, 131072}},
    {"qwen2_5_32b_instruct", {"qwen2", 152064, 64, 40, 8, 5120, 27648, 32768}},
    {"qwen2_5_32b_base", {"qwen2", 152064, 64, 40, 8, 5120, 27648, 131072}},
    {"qwen2_5_72b_instruct", {"qwen2", 152064, 80, 64, 8, 8192, 29568, 32768}},
    {"qwen2_5_72b_base", {"qwen2", 152064, 80, 64, 8, 8192, 29568, 131072}},
});

OwnShapes builder_shapes(const std::string& name, const Named& setting) {
  std::vector<std::string> known;
  for (const Builder& builder : builders) {
    if (has_word(builder.names, name)) return builder.shapes;
    std::ranges::copy(split(builder.names, " "), std::back_inserter(known));
  }
  const bool is_text_model = std::ranges::none_of(
      split(name, "_"), [](const std::string& word) { return has_word("vision reward classifier", word); });
  throw NotModelled(text("torchtune's builder {} is not modelled yet.{}", name,
                         is_text_model ? did_you_mean(name, known) + " Name a model of its shapes with --model"
                                       : " Causal language models of text are"),
                    setting.where);
}

void read_shape_arguments(Reader& reader, const std::string& own, OwnShapes& shapes) {
  const auto read = [&](const char* name, int64_t& size, int64_t usual = 0, int64_t most = ModelConfig::largest_width) {
    size = reader.settings.count(own + name, 1, most).value_or(size > 0 ? size : usual);
    if (size == 0) reader.need(own + name, "SIZE");
  };
  read("vocab_size", shapes.vocabulary);
  read("num_layers", shapes.layers, 0, most_layers);
  read("num_heads", shapes.heads);
  read("embed_dim", shapes.hidden);
  read("max_seq_len", shapes.positions);
  reader.stop_if_missing();
  read("num_kv_heads", shapes.key_heads, shapes.heads);
  read("intermediate_dim", shapes.intermediate, round_up(8 * shapes.hidden / 3, 256));
  read("head_dim", shapes.head_width, std::max<int64_t>(shapes.hidden / shapes.heads, 1));
  shapes.tied_head = reader.settings.flag(own + "tie_word_embeddings").value_or(shapes.tied_head);
}

void read_tune_lora(Reader& reader, const std::string& own, bool quantizes, Job& job) {
  Settings& settings = reader.settings;
  Reading::Names& names = reader.out.names;
  names.lora = settings.named(own + "lora_rank");
  names.lora_targets = settings.named(own + "lora_attn_modules");
  names.lora_dropout = settings.named(own + "lora_dropout");
  names.quantization = settings.named(own + "quantize_base");
  Lora lora{.rank = settings.count(names.lora.name, 1, 1 << 16).value_or(8),
            .dropout = settings.number(names.lora_dropout.name) > 0,
            .decomposes = settings.flag(own + "use_dora").value_or(false),
            .reuses_base_result = true,
            .adapters_in_float = false};
  if (!settings.has(names.lora_targets.name)) reader.need(names.lora_targets.name, "[q_proj,v_proj]");
  for (const std::string& target : settings.words(names.lora_targets.name)) {
    if (!has_word("q_proj k_proj v_proj output_proj", target)) {
      throw BadInput(text("{} takes q_proj, k_proj, v_proj and output_proj, not '{}'", names.lora_targets.name, target),
                     names.lora_targets.where);
    }
    lora.targets.push_back(target == "output_proj" ? "o_proj" : target);
  }
  if (settings.flag(own + "apply_lora_to_mlp").value_or(false)) {
    lora.targets.insert(lora.targets.end(), {"gate_proj", "up_proj", "down_proj"});
  }
  if (const Named head = settings.named(own + "apply_lora_to_output"); settings.flag(head.name).value_or(false)) {
    if (job.architecture.tied_head) {
      reader.refuse(head, "The model's head is tied to its embedding, and takes no adapter.", "Set it to False.");
    } else {
      lora.targets.emplace_back(job.code.head_name);
    }
  }
  reader.stop_if_missing();
  if (lora.targets.empty()) throw BadInput("no layer is given an adapter", names.lora_targets.where);
  job.lora = lora;
  if (settings.flag(names.quantization.name).value_or(quantizes)) {
    job.loading.quantization = {.torchao = Quantization::Torchao::eager, .compute_dtype = job.loading.dtype};
  }
}

ModelCode tune_code(const TuneHabits& habits, std::string_view name, const OwnShapes& shapes, bool has_adapters) {
  const bool rotates_halves = shapes.type == "qwen2" || name.starts_with("phi");
  ModelCode code = own_model_code(rotates_halves ? ModelCode::Rotation::halves : ModelCode::Rotation::pairs);
  code.weighs_norms_in_float = habits.has_builtin_norm;
  code.masks_inside_attention = shapes.type == "gemma2";
  if (code.masks_inside_attention) code.attention = AttentionKind::eager;
  const bool is_long_llama = has_word("llama3_1 llama3_2 llama3_3", name.substr(0, 8));
  const bool shares = is_long_llama ? habits.long_llamas_share_rope
                                    : !has_adapters && (habits.others_share_rope || shapes.type == "gemma2");
  code.rope_tables = (shares ? 1 : shapes.layers) * (rotates_halves ? 2 : 1);
  return code;
}

}  // namespace

std::string component_at(Settings& settings, const std::string& key) {
  const std::string path = settings.word(key + "._component_").value_or("");
  return path.substr(path.rfind('.') + 1);
}

void read_tune_model(Reader& reader, const TuneHabits& habits, const std::string& key, Job& job) {
  const Named setting = reader.settings.named(key + "._component_");
  const std::string builder = component_at(reader.settings, key);
  const bool is_given = key == "model" && !reader.request.model.empty();
  if (builder.empty() && !is_given) reader.need(setting.name, "torchtune.models.FAMILY.BUILDER");
  reader.stop_if_missing();
  const bool quantizes = builder.starts_with("qlora_");
  const bool has_adapters = quantizes || builder.starts_with("lora_");
  const std::string name = has_adapters ? builder.substr(builder.find('_') + 1) : builder;

  OwnShapes shapes = is_given ? shapes_of_given_model(reader) : builder_shapes(name, setting);
  if (key == "model" && !is_given) reader.out.model = name;
  read_shape_arguments(reader, key + ".", shapes);
  job.architecture = own_architecture(shapes, setting.where);
  job.code = tune_code(habits, name, shapes, has_adapters);
  if (has_adapters && key == "model") read_tune_lora(reader, key + ".", quantizes, job);
}

}  // namespace willfit
