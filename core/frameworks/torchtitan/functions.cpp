// From 0.3 a config is what a Python function returns. Its fields become dotted settings, and a field that holds one
// of several classes has the name of that class as its value.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "frameworks/frameworks.h"
#include "frameworks/torchtitan/torchtitan.h"
#include "frameworks/trainer/trainer.h"
#include "scripts/python/interpreter.h"

namespace willfit {
namespace {

using python::Datum;
using python::Object;

constexpr int deepest_field = 6;
constexpr std::string_view fields_with_classes =
    "activation_checkpoint activation_remat checkpointer dist_moe_runtime loss loss.loss_fn optim.ema sdc_replayer";
constexpr std::string_view model_builders = "model_registry build_model_config";

std::string class_of(const Object& call) { return std::string(call.last() == "Config" ? call.owner() : call.last()); }
std::string place_of(const Syntax* node) { return node ? node->where() : "the config"; }

// The `seq_len` of a call, which 0.4's debug recipes take from a constant of the package.
Datum length_of_call(const Object& call, size_t position) {
  const Datum length = call.argument(position, "seq_len").value_or(Datum::none());
  const Object* constant = as(Object::Kind::name, length);
  return constant && constant->last() == "DEFAULT_DEBUG_MODEL_SEQ_LEN" ? Datum(int64_t{2048}) : length;
}

// Of torchtitan.models.llama3.flavors.build_model_config, or of a relative import in that folder.
std::string model_of(const Object& builder) {
  const std::vector<std::string> parts = split(builder.name, ".");
  const auto models = std::ranges::find(parts, "models");
  if (parts.end() - models > 2) return models[1];
  return builder.node && builder.node->file ? file_name(folder_of(*builder.node->file)) : builder.name;
}

// Flattens an object as the calls so far have left it.
class Fields {
 public:
  Fields(const std::vector<Object*>& calls, Surroundings& surroundings) : calls_(calls), surroundings_(surroundings) {}

  // False if it is no config that is known.
  bool put_config(const Object& call, int depth = 0) {
    if (call.last() == "apply_transforms" && !call.items.empty() && depth < deepest_field) {
      const Object* inner = python::call_behind(call.items.front());
      if (!inner || !put_config(*inner, depth + 1)) return false;
      put("transforms", call.argument(1, "transforms").value_or(Datum()), call.node, deepest_field);
    } else if (class_of(call) == "Trainer") {
      is_recipe = call.field("model") != nullptr;
      put_fields("", call, 0);
    } else if (!put_stock(call)) {
      return false;
    }
    put_assignments("", call, 0);
    put_unseen_changes(call);
    return true;
  }

  void put_object(const std::string& prefix, const Object& call, int depth) {
    if (has_word(model_builders, call.last())) put_model(prefix, call);
    put_fields(prefix, call, depth);
    put_assignments(prefix, call, depth);
  }

  Settings settings;
  bool is_recipe = false;  // of 0.4
  std::string stock;       // the function of torchtitan's that it builds on

 private:
  bool put_stock(const Object& call) {
    const Datum length = length_of_call(call, 0);
    const auto tokens = length.integer();
    if (tokens && (*tokens < 1 || *tokens > most_tokens)) {
      throw BadInput(text("seq_len must be from 1 to {}", with_commas(most_tokens)), place_of(call.node));
    }
    const auto known = stock_titan_config(call.name, tokens);
    if (!known) return false;
    for (const Value::Entry& entry : *known) {
      const bool follows_length = entry.key.starts_with("training.") && entry.value.get<int64_t>();
      settings.add_written(entry.key, entry.value,
                           {.where = place_of(call.node), .known = !follows_length || tokens || length.is_none()});
    }
    if (call.field("parallelism")) put("parallelism", call.get("parallelism"), call.node, 0);
    is_recipe = call.package() == "torchtitan_recipes";
    stock = call.last();
    return true;
  }

  void put_model(const std::string& prefix, const Object& call) {
    const Datum flavor = call.argument(0, "flavor").value_or(Datum());
    const std::string model = model_of(call);
    settings.add(prefix + "name", model, place_of(call.node));
    put(prefix + "flavor", flavor, call.node, 0);
    if (call.last() != "build_model_config" || !flavor.string()) return;
    const Datum length = length_of_call(call, 1);
    put(prefix + "max_context_length", length.is_none() ? Datum(longest_context(model, *flavor.string())) : length,
        call.node, 0);
  }

  void put_fields(const std::string& prefix, const Object& call, int depth) {
    if (call.is_open && has_word("Trainer TrainingConfig ParallelismConfig", class_of(call))) {
      throw NotModelled("this call's keywords cannot be known without running it. Write them out", place_of(call.node));
    }
    for (const python::Field& field : call.fields) {
      const bool is_copy = has_word("parallelism seq_len", field.name) && has_word(model_builders, call.last());
      if (!is_copy) put(prefix + field.name, field.value, field.written ? field.written : call.node, depth);
    }
  }

  // The interpreter records `config.a.b = 1` as a call of "f().a.b=". A Config's own fields it has changed already.
  void put_assignments(const std::string& prefix, const Object& call, int depth) {
    surroundings_.spend(std::ssize(calls_) / 16);
    for (const Object* setter : calls_) {
      if (setter->parent != &call || !setter->name.ends_with('=') || setter->fields.empty()) continue;
      const python::Field& field = setter->fields.front();
      const size_t above = setter->name.rfind("().");
      if (above == std::string::npos && call.last().ends_with("Config")) continue;
      const std::string path =
          above == std::string::npos ? field.name : setter->name.substr(above + 3, setter->name.size() - above - 4);
      put(prefix + path, setter->is_certain ? field.value : Datum(), field.written, depth);
    }
  }

  // `config.override.imports.append(...)`, and functions of torchtitan's that are handed the config.
  void put_unseen_changes(const Object& config) {
    const auto is_config = [&](const Datum& argument) { return argument.object() == &config; };
    for (const Object* call : calls_) {
      const size_t above = call->name.rfind("().");
      if (call->parent == &config && above != std::string::npos && has_word("append extend remove", call->last())) {
        const std::string path = call->name.substr(above + 3);
        put(path.substr(0, path.rfind('.')), Datum(), call->node, 0);
      } else if (call->name.starts_with("torchtitan") && call->last() != "apply_transforms" &&
                 std::ranges::any_of(call->items, is_config)) {
        settings.add(text("{}()", call->last()), true, place_of(call->node));
      }
    }
  }

  void put(std::string key, const Datum& value, const Syntax* written, int depth) {
    surroundings_.spend(1);
    if (key.starts_with("model_spec")) key.replace(0, 10, "model");
    const Object* list = as(Object::Kind::list, value);
    const Object* call = python::call_behind(value);
    if (list && std::ranges::any_of(list->items, python::call_behind)) {
      put_objects(key, *list, written, depth);
    } else if (call && depth < deepest_field && is_section(key, *call)) {
      settings.remove(key);
      if (has_word(fields_with_classes, key)) settings.add(key, class_of(*call), place_of(written));
      put_object(key + ".", *call, depth + 1);
    } else {
      const auto plain = python::value_of(value);
      settings.add_written(key, plain.value_or(Value()), {.where = place_of(written), .known = plain.has_value()});
    }
  }

  static bool is_section(const std::string& key, const Object& call) {
    if (key == "model") return has_word(model_builders, call.last());
    return call.last().ends_with("Config") || call.last() == "default_adamw";
  }

  // Converters, optimizers and transforms: the list of their classes, and below it the fields of all.
  void put_objects(const std::string& key, const Object& list, const Syntax* written, int depth) {
    Value::List classes;
    for (const Datum& item : list.items) {
      const Object* call = python::call_behind(item);
      classes.emplace_back(call ? class_of(*call) : "unknown");
    }
    settings.add(key, classes, place_of(written));
    for (const Datum& item : list.items) {
      const Object* call = python::call_behind(item);
      if (call && depth < deepest_field) put_object(key + ".", *call, depth + 1);
    }
  }

  const std::vector<Object*>& calls_;
  Surroundings& surroundings_;
};

class FunctionReader {
 public:
  explicit FunctionReader(Reader& reader)
      : reader_(reader), settings_(reader.settings), surroundings_(reader.request, reader.sources, reader.files) {
    const bool has_recipes = reader.version("torchtitan") >= Version{0, 4} && !reader.out.stack["torchtitan"].assumed();
    const Named module = settings_.named("module env.MODULE");
    const Named function = settings_.named("config env.CONFIG");
    module_ = settings_.word(module.name).value_or(has_recipes ? "torchtitan_recipes.tests.models.llama3" : "llama3");
    function_ = settings_.word(function.name).value_or("llama3_debugmodel");
    where_ = function.where.empty() ? "the command" : function.where;
  }

  void read() {
    const Syntax* file = find_module();
    const Config config = file ? evaluate(*file) : look_up();
    const Version since = config.is_recipe ? Version{0, 4, 0} : Version{0, 3, 0};
    if (!settle_titan_release(reader_, since, config.is_recipe ? today : Version{0, 4})) {
      throw BadInput(text("{} is a config for torchtitan {}, not {}. Name that release with --with torchtitan=={}",
                          function_, since.str(), reader_.version("torchtitan").str(), since.str()),
                     where_);
    }
    if (config.is_recipe) refuse_flags();
    if (!config.stock.empty()) {
      reader_.assume(text(
          "{} was taken to be the config that torchtitan {} ships. If you changed it, run willfit in your checkout.",
          config.stock, since.str()));
    }
    add_beneath(config.settings);
  }

 private:
  struct Config {
    Settings settings;
    bool is_recipe = false;
    std::string stock;
  };

  // A file that is given stands for the module.
  const Syntax* find_module() const {
    std::vector<std::string> paths = reader_.request.files;
    std::erase_if(paths, [](const std::string& path) { return language_of(path) != Language::python; });
    std::string folder = module_;
    std::ranges::replace(folder, '.', '/');
    paths.insert(paths.end(), {text("torchtitan/models/{}/config_registry.py", folder), folder + "/config_registry.py",
                               folder + ".py", folder + "/__init__.py"});
    for (const std::string& path : paths) {
      if (const Syntax* tree = reader_.files.script(path, Language::python)) return tree;
    }
    return nullptr;
  }

  Config look_up() const {
    const auto known =
        stock_titan_config(text("{}.{}", module_, function_), settings_.count("seq_len", 1, most_tokens));
    if (!known) {
      const std::vector<std::string> names = stock_titan_names(module_);
      throw NotModelled(
          text(
              "{} of {} is not known by name, and its file is not here. Give that file, or run willfit where it lies{}",
              function_, module_,
              names.empty() ? ". The models llama3, qwen3 and deepseek_v3 are modelled"
                            : ". These are known: " + join(names, ", ")),
          where_);
    }
    Config config{.is_recipe = module_.starts_with("torchtitan_recipes"), .stock = function_};
    for (const Value::Entry& entry : *known) config.settings.add(entry.key, entry.value, function_);
    return config;
  }

  // For `4 * model.max_context_length` and `config.training.seq_len *= 2`.
  std::optional<Value> attribute_of(const std::vector<Object*>& calls, const Object& call, const std::string& path) {
    Fields fields(calls, surroundings_);
    if (!fields.put_config(call)) fields.put_object("", call, 1);
    const Settings::Setting* found = fields.settings.peek(path);
    if (!found && path.ends_with("_parallel_degree") && !call.is_open) return Value(1);
    const bool is_plain =
        found && found->known && !has_word(fields_with_classes, path) && !found->value.get<Value::List>();
    return is_plain ? std::optional(found->value) : std::nullopt;
  }

  Config evaluate(const Syntax& file) {
    surroundings_.script = file.file ? *file.file : module_;
    std::optional<python::Interpreter> interpreter;
    const auto attribute = [&](const Object& call, const std::string& path) {
      return interpreter ? attribute_of(interpreter->calls(), call, path) : std::nullopt;
    };
    interpreter.emplace(surroundings_,
                        python::Start{.settings = settings_, .seat = [] { return Seat{}; }, .attribute = attribute});
    const std::optional<Datum> result = interpreter->run_function(file, module_, function_);
    if (!result) throw BadInput(text("it has no function {}", function_), surroundings_.script);
    const Object* call = python::call_behind(*result);
    Fields fields(interpreter->calls(), surroundings_);
    if (!call || !fields.put_config(*call)) {
      throw NotModelled(
          text("{} returns {}, which is not modelled. It must return a Trainer.Config, or one of torchtitan's own "
               "configs for llama3, qwen3 or deepseek_v3 with its fields changed",
               function_, call ? "the result of " + call->name : "what cannot be known without running it"),
          surroundings_.script);
    }
    for (const std::string& sentence : surroundings_.assumptions) reader_.assume(sentence);
    return {fields.settings, fields.is_recipe, fields.stock};
  }

  void refuse_flags() const {
    for (const Settings::Setting& setting : settings_.all()) {
      const bool is_field = has_word("training parallelism optimizer optim compile loss activation_checkpoint model",
                                     setting.name.substr(0, setting.name.find('.')));
      if (!is_field || setting.where == "--set") continue;
      reader_.refuse(setting, "From 0.4, torchtitan takes no flags for the fields of a config.",
                     "Set it in a recipe function of your own. To try a value here, use --set.");
    }
  }

  // A class is added before its fields, since adding a key drops those below it.
  void add_beneath(const Settings& config) const {
    const std::vector<Settings::Setting> given = settings_.all();
    const auto add = [&](const Settings::Setting& setting) {
      settings_.add_written(setting.name, setting.value, {setting.where, setting.span, setting.origin, setting.known});
      if (setting.used) settings_.skip(setting.name);
    };
    std::ranges::for_each(config.all(), add);
    std::ranges::for_each(given, add);
    for (const Value::Entry& change : reader_.request.set) {
      if (change.value.is_null()) settings_.add(change.key, Value(), "--set");
    }
  }

  Reader& reader_;
  Settings& settings_;
  Surroundings surroundings_;
  std::string module_;
  std::string function_;
  std::string where_;
};

}  // namespace

std::string checkpointing_mode(Reader& reader, const Named& setting) {
  Settings& settings = reader.settings;
  settings.skip(setting.name);
  if (settings.is_null(setting.name)) return "none";
  std::string kind = settings.word(setting.name).value_or("selective");
  if (kind.ends_with("()")) kind.resize(kind.size() - 2);
  if (has_word("selective SelectiveAC DefaultActivationRematConfig", kind)) return "selective";
  if (has_word("full FullAC FullActivationRematConfig", kind)) return "full";
  if (has_word("memory-budget memory_budget MemoryBudgetAC", kind)) return "memory_budget";
  if (kind == "none") return kind;
  throw NotModelled(
      text("checkpointing with {} is not modelled. Full checkpointing, the default kind and none are", kind),
      setting.where);
}

void add_titan_function(Reader& reader) { FunctionReader(reader).read(); }

}  // namespace willfit
