#include "frameworks/own_models.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "models/families.h"

namespace willfit {

Architecture own_architecture(const OwnShapes& shapes, const std::string& where, const Value::Map& further) {
  Value::Map config{{"model_type", shapes.type},
                    {"vocab_size", shapes.vocabulary},
                    {"num_hidden_layers", shapes.layers},
                    {"num_attention_heads", shapes.heads},
                    {"num_key_value_heads", shapes.key_heads},
                    {"hidden_size", shapes.hidden},
                    {"intermediate_size", shapes.intermediate},
                    {"max_position_embeddings", shapes.positions},
                    {"tie_word_embeddings", shapes.tied_head},
                    {"head_dim", shapes.head_width > 0 ? shapes.head_width : shapes.hidden / shapes.heads}};
  config.insert(config.end(), further.begin(), further.end());
  const Value document(config);
  return read_architecture(ModelConfig(document, where));
}

OwnShapes shapes_of_given_model(Reader& reader) {
  constexpr std::array<std::string_view, 5> types{"llama", "qwen2", "qwen3", "gemma", "gemma2"};
  reader.read_model("--model");
  const Architecture& model = reader.job.architecture;
  const auto* type = std::ranges::find(types, has_word("mistral phi3", model.type) ? "llama" : model.type);
  if (type == types.end()) {
    throw NotModelled(
        text("a model of the type {} is not modelled yet under {}. Leave out --model, and name it in the job",
             model.type, reader.out.framework),
        "--model");
  }
  return {*type,        model.vocabulary,   model.layers,    model.heads,     model.key_heads,
          model.hidden, model.intermediate, model.positions, model.tied_head, model.head_width};
}

ModelCode own_model_code(ModelCode::Rotation rotation) {
  ModelCode code;
  code.rotation = rotation;
  code.rope_tables = 1;
  code.repeats_heads_first = code.scales_inside_embedding = true;
  code.has_flash = code.stores_rope_tables = false;
  code.experts = ModelCode::Experts::grouped;
  code.head_name = "output";
  return code;
}

}  // namespace willfit
