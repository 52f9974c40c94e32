// The layers and parameters of a model that a script has loaded, so that a loop which freezes some can be followed.
// Each is a library's name whose dots are its path, such as "from_pretrained().model.layers.3".
// One that ends in "*" stands for the parameters of that part.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "models/families.h"
#include "scripts/python/interpreter.h"
#include "settings/model_lookup.h"

namespace willfit::python {
namespace {

constexpr std::string_view loaded_model = "from_pretrained()";
constexpr int64_t most_named_parameters = 2048;

bool sets_requires_grad(const Syntax& node) {
  const bool assigns = node.role == "targets" && node.text() == "requires_grad";
  if (node.kind == "Attribute" && (assigns || node.text() == "requires_grad_")) return true;
  return std::ranges::any_of(node.children, sets_requires_grad);
}

}  // namespace

std::optional<std::string> path_in_model(const Object& part, size_t pieces_left_off) {
  const Object* load = part.parent;
  if (!load || load->kind != Object::Kind::call || load->owner().starts_with("Peft")) return std::nullopt;
  std::vector<std::string> pieces = split(part.name, ".");
  if (pieces.size() <= pieces_left_off || pieces.front() != loaded_model) return std::nullopt;
  pieces.resize(pieces.size() - pieces_left_off);
  pieces.erase(pieces.begin());
  return join(pieces, ".");
}

bool Interpreter::freezes_in(const Syntax& loop) {
  const auto [entry, is_new] = freezing_loops_.try_emplace(&loop, false);
  if (is_new) entry->second = sets_requires_grad(loop);
  return entry->second;
}

const ParameterNames* Interpreter::parameters_behind(const Object& load) {
  const Datum written = load.argument(0, "pretrained_model_name_or_path").value_or(Datum());
  std::string name = written.string() ? *written.string() : "";
  const Value::Map& set = surroundings_.request.set;
  const auto replaced = std::ranges::find(set, "model_name_or_path", &Value::Entry::key);
  if (replaced != set.end() && replaced->value.get<std::string>()) name = *replaced->value.get<std::string>();
  if (!surroundings_.request.model.empty()) name = surroundings_.request.model;
  const auto [entry, is_new] = models_.try_emplace(name);
  if (is_new && !name.empty() && load.owner().find("For") != std::string_view::npos) {
    try {
      const Document config = find_model(name, "", surroundings_.sources).config;
      entry->second.emplace(read_architecture(ModelConfig(config.content, config.name)),
                            ModelCode{.experts = ModelCode::Experts::grouped});
    } catch (const Error&) {
      return nullptr;  // the job's reader reports it, if that is the job's model
    }
  }
  const std::optional<ParameterNames>& names = entry->second;
  return names ? &*names : nullptr;
}

Datum Interpreter::model_part(Object& load, const std::string& path) {
  return library_name(path.empty() ? std::string(loaded_model) : text("{}.{}", loaded_model, path), &load);
}

Datum Interpreter::with_layers_listed(const Datum& attribute) {
  const Object* part = attribute.object();
  if (!part || !has_word("layers h blocks num_hidden_layers n_layer", part->last())) return attribute;
  const auto path = path_in_model(*part, 0);
  const ParameterNames* model = path ? parameters_behind(*part->parent) : nullptr;
  if (!path || !model) return attribute;
  if (has_word("config.num_hidden_layers config.text_config.num_hidden_layers config.n_layer", *path)) {
    const int64_t layers = std::max(model->length_of("layers"), model->length_of("h"));
    return layers > 0 ? Datum(layers) : attribute;
  }
  std::vector<Datum> layers(model->length_of(*path));
  for (size_t i = 0; i < layers.size(); ++i) layers[i] = model_part(*part->parent, text("{}.{}", *path, i));
  return layers.empty() ? attribute : heap_.list(layers);
}

// A loop over `parameters()` cannot tell them apart, so one item stands for all of them.
std::optional<Datum> Interpreter::call_model_part(const Object& callee, const Contents& arguments) {
  const std::string_view name = callee.last();
  if (!has_word("parameters named_parameters get_input_embeddings get_output_embeddings", name)) return std::nullopt;
  const auto path = path_in_model(callee, 1);
  if (!path || !arguments.items.empty() || (name.ends_with("parameters") && !freezes_)) return std::nullopt;
  Object& load = *callee.parent;
  if (name == "parameters") return heap_.list({attribute_of(model_part(load, *path), "*")});
  if (name == "get_output_embeddings") return model_part(load, "lm_head");
  const ParameterNames* model = parameters_behind(load);
  if (!model) return std::nullopt;
  if (name == "get_input_embeddings") return model_part(load, model->input_embedding);
  const std::vector<size_t> below = model->below(*path);
  if (below.empty() || std::ssize(below) > most_named_parameters) return std::nullopt;
  Object& pairs = heap_.make(Object::Kind::list);
  for (const size_t index : below) {
    pairs.items.push_back(
        heap_.list({Datum(model->name_within(index, *path)), model_part(load, model->all()[index] + ".*")}));
  }
  return Datum(pairs);
}

// `layers[:4].parameters()`
std::optional<Datum> Interpreter::call_on_layers(const Object& layers, const std::string& method,
                                                 const Contents& arguments) {
  if (!has_word("parameters requires_grad_", method) || layers.is_open) return std::nullopt;
  const auto is_part = [](const Datum& layer) { return layer.object() && path_in_model(*layer.object(), 0); };
  if (!std::ranges::all_of(layers.items, is_part)) return std::nullopt;
  std::vector<Datum> items = layers.items;
  for (Datum& layer : items) layer = attribute_of(layer, "*");
  if (method == "parameters") return freezes_ ? heap_.list(items) : Datum();
  for (const Datum& parameters : items) call(attribute_of(parameters, method), arguments);
  return Datum();
}

}  // namespace willfit::python
