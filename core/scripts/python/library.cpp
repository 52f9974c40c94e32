// The library functions whose answers can be known. Any other call is recorded.
#include <algorithm>

#include "base/text.h"
#include "scripts/python/interpreter.h"
#include "scripts/python/operators.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

Datum first_of(const Contents& arguments) { return arguments.items.empty() ? Datum() : arguments.items.front(); }

// An instance of the script's own class, with nothing from a library's.
bool is_wholly_known(const Datum& datum) {
  const Object* instance = as(Kind::instance, datum);
  return instance && !instance->base && !instance->is_open;
}

// These hand back the model that they are given, or are called on.
constexpr std::string_view model_methods = "to cuda half bfloat16 float eval train";
constexpr std::string_view model_functions = "prepare_model_for_kbit_training prepare_model_for_int8_training";

}  // namespace

void Interpreter::load_variable(const Datum& name) {
  if (!name.string() || environment_->field(*name.string())) return;
  const std::string& key = *name.string();
  std::optional<Datum> value;
  if (const auto* setting = start_.settings.peek("env." + key)) {
    const auto spelt = setting->known ? spelling_of(Datum(setting->value)) : std::nullopt;
    value = spelt ? Datum(*spelt) : Datum();
  } else if (start_.is_launched && has_word("RANK LOCAL_RANK WORLD_SIZE", key)) {
    value = Datum(std::to_string(key == "WORLD_SIZE" ? start_.seat().ranks : 0));
  } else if (const auto inherited = surroundings_.variable(key)) {
    value = Datum(*inherited);
  }
  if (value) environment_->put({key, *value});
}

std::optional<Datum> Interpreter::ask_cards(const Object& callee, const Contents& arguments) {
  const std::string_view name = callee.last();
  if (callee.name == "torch.cuda.is_available" || name == "is_torch_cuda_available") return Datum(true);
  if (has_word("torch.backends.mps.is_available torch.xpu.is_available", callee.name) ||
      has_word("is_torch_xla_available is_torch_tpu_available is_torch_npu_available is_torch_xpu_available", name)) {
    return Datum(false);
  }
  if (has_word("is_bfloat16_supported is_bf16_supported is_torch_bf16_gpu_available", name)) {
    // torch counts emulation, which every card has. Unsloth replaces the function with one that does not.
    const bool emulates = name != "is_bfloat16_supported" && !imports_unsloth_ &&
                          truth_of(arguments.argument(0, "including_emulation").value_or(Datum(true))) == true;
    return Datum(emulates || start_.seat().cards.front().compute_capability >= 80);
  }
  if (callee.owner() != "cuda") return std::nullopt;
  if (name == "current_device") return Datum(0);
  if (name == "device_count") return Datum(std::ssize(start_.seat().cards));
  if (name != "get_device_capability" && name != "get_device_properties") return std::nullopt;
  const Gpu card = start_.seat().cards.front();
  const Datum major(card.compute_capability / 10);
  const Datum minor(card.compute_capability % 10);
  if (name == "get_device_capability") return heap_.list({major, minor});
  Object& properties = heap_.make(Kind::instance);
  properties.fields = {{"major", major}, {"minor", minor}, {"total_memory", Datum(card.capacity)}};
  return Datum(properties);
}

std::optional<Datum> Interpreter::call_reflection(std::string_view name, const Contents& arguments) {
  const Datum first = first_of(arguments);
  const Object* object = first.object();
  const bool is_own = is_wholly_known(first);
  if (name == "super") {
    if (!frame_->function || !frame_->function->base || !as(Kind::instance, frame_->self)) return Datum();
    Object& above = heap_.make(Kind::above);
    above.parent = frame_->function->base;
    above.base = frame_->self.object();
    return Datum(above);
  }
  if (has_word("vars dataclasses.asdict", name) || name.ends_with("Namespace")) {
    const Contents* source = name.ends_with("Namespace") ? &arguments : object;
    if (!source || (source == object && !is_own)) return Datum();
    Object& copy = heap_.make(source == object ? Kind::dict : Kind::instance);
    copy.fields = source->fields;
    return Datum(copy);
  }
  if (has_word("copy.copy copy.deepcopy", name)) {
    return is_own || as(Kind::dict, first) || as(Kind::list, first) ? call_method(heap_, first, "copy", {}) : first;
  }
  if (has_word("dataclasses.field field pydantic.Field", name)) {
    if (arguments.field("default_factory")) return call(arguments.get("default_factory"), {.node = arguments.node});
    return arguments.argument(0, "default").value_or(Datum());
  }
  return has_word("getattr hasattr setattr", name) ? std::optional(reach_attribute(name, arguments)) : std::nullopt;
}

Datum Interpreter::reach_attribute(std::string_view name, const Contents& arguments) {
  const Datum first = first_of(arguments);
  const Object* object = first.object();
  const bool is_own = is_wholly_known(first);
  const auto attribute = spelling_of(arguments.argument(1, "").value_or(Datum()));
  const auto third = arguments.argument(2, "");
  if (!attribute) return {};
  if (name == "setattr") set_attribute(first, {*attribute, third.value_or(Datum()), arguments.node});
  const bool is_absent =
      is_own && !object->field(*attribute) && !(object->parent && member_of(*object->parent, *attribute, first));
  if (name == "hasattr") return is_own ? Datum(!is_absent) : Datum();
  return is_absent ? third.value_or(Datum()) : attribute_of(first, *attribute);
}

std::optional<Datum> Interpreter::call_parser(Object& callee, const Contents& arguments) {
  const std::string_view name = callee.last();
  if (has_word("fire.Fire typer.run", callee.name) && as(Kind::function, first_of(arguments))) {
    Contents flags = options_.all_given();
    flags.node = arguments.node;
    for (const Field& flag : flags.fields) options_.taken.push_back(flag.name);
    return call(first_of(arguments), flags);
  }
  if (!callee.parent || !name.starts_with("parse_")) return std::nullopt;
  const Object& parser = *callee.parent;
  if (has_word("HfArgumentParser TrlParser", parser.last()) && !has_word("parse_args parse_known_args", name)) {
    const Datum types = parser.argument(0, "dataclass_types").value_or(Datum());
    std::vector<Datum> parsed;
    for (const Datum& type : items_of(types).value_or(std::vector{types})) parsed.push_back(parse_into(type));
    if (truth_of(arguments.get("return_remaining_strings")) == true) parsed.emplace_back();
    return heap_.list(parsed);
  }
  if (!has_word("parse_args parse_known_args", name)) return std::nullopt;
  if (parser.last() == "HfArgumentParser") return parse_into(first_of(parser));
  std::vector<const Object*> declarations;
  for (const Object* call : heap_.calls) {
    const bool is_its = call->parent == &parser || (call->parent && call->parent->parent == &parser);  // or a group's
    if (is_its && has_word("add_argument set_defaults", call->last())) declarations.push_back(call);
  }
  const Datum options = options_.parse(declarations);
  return name == "parse_args" ? options : heap_.list({options, Datum()});
}

std::optional<Datum> Interpreter::call_files(std::string_view name, const Contents& arguments) {
  Datum first = first_of(arguments);
  if (has_word("pathlib.Path os.path.abspath os.path.realpath os.path.expanduser", name)) return first;
  if (name == "os.path.dirname") return first.string() ? Datum(folder_of(*first.string())) : Datum();
  if (name == "os.path.join") return call_method(heap_, Datum("/"), "join", {.items = {heap_.list(arguments.items)}});
  if (!has_word("json.load yaml.safe_load yaml.load yaml.full_load tomllib.load omegaconf.OmegaConf.load", name)) {
    return std::nullopt;
  }
  const Object* file = as(Kind::call, first);
  const Datum path = file && file->name == "open" ? first_of(*file) : first;
  // A JSON file may as well be the data, so only those that are named like a config are read.
  const bool is_config =
      path.string() &&
      (name != "json.load" || std::ranges::any_of(split(lower(*path.string()), "/_-."), [](const std::string& word) {
         return has_word("args cfg conf config configs ds hparams params settings", word);
       }));
  const auto document = is_config ? surroundings_.files.document(*path.string()) : std::nullopt;
  if (!document) return Datum();
  options_.loaded.push_back(document->name);
  return heap_.from_value(document->content, arguments.node);
}

Datum Interpreter::call_library(Object& callee, const Contents& arguments) {
  const std::string_view name = callee.last();
  const Datum first = first_of(arguments);
  if (const auto result = call_builtin(heap_, callee.name, arguments)) return *result;
  if (const auto result = call_reflection(callee.name, arguments)) return *result;
  if (const auto result = call_parser(callee, arguments)) return *result;
  if (const auto result = call_files(callee.name, arguments)) return *result;
  if (const auto result = ask_cards(callee, arguments)) return *result;
  if (const auto result = call_model_part(callee, arguments)) return *result;
  if (callee.name == "os.getenv") {
    load_variable(first);
    return call_method(heap_, Datum(*environment_), "get", arguments);
  }
  if (has_word("sys.exit exit quit os._exit", callee.name) || callee.name == "ArgumentParser().error") exits_ = true;
  if (callee.owner() == "get_ipython()" || callee.name == "os.system") {
    run_magic(name, arguments);
    return {};
  }
  // A data set's `map` is where rows are cut to length.
  const Datum mapped = arguments.argument(0, "function").value_or(Datum());
  if (name == "map" && (as(Kind::function, mapped) || as(Kind::call, mapped))) {
    const Object* keywords = as(Kind::dict, arguments.get("fn_kwargs"));
    call(mapped,
         {.items = {Datum()}, .fields = keywords ? keywords->fields : std::vector<Field>(), .node = arguments.node});
    exits_ = false;
  }
  const Datum result = record(callee, arguments);
  if (has_word(model_functions, name)) return arguments.argument(0, "model").value_or(Datum());
  return callee.parent && has_word(model_methods, name) ? Datum(*callee.parent) : result;
}

}  // namespace willfit::python
