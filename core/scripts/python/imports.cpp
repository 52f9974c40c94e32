// An import names a library, or a file beside the script, which is followed too.
#include <algorithm>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/python/interpreter.h"

namespace willfit::python {
namespace {

constexpr size_t most_modules = 64;

// In a checkout of one of these, its own source would stand in for what is known about it.
constexpr std::string_view libraries =
    "accelerate argparse dataclasses datasets exllamav2 json llama_cpp math megatron nemo nemo_run os peft sglang sys "
    "torch torchtitan "
    "transformers trl unsloth unsloth_zoo vllm yaml";

}  // namespace

Object& Interpreter::run_module(const Syntax& tree, const std::string& name) {
  Object& scope = heap_.make(Object::Kind::scope, name);
  scope.node = &tree;
  scope.put({"__name__", Datum(name)});
  if (tree.file) scope.put({"__file__", Datum(*tree.file)});
  modules_[name] = &scope;
  Frame frame{.scope = &scope};
  const Scoped entered(frame_, &frame);
  run_block(tree, "body");
  for (const Syntax* cell : tree.all("cells")) run_block(*cell, "body");
  return scope;
}

std::optional<Datum> Interpreter::run_function(const Syntax& tree, const std::string& module, const std::string& name) {
  globals_ = &run_module(tree, module);
  if (!globals_->field(name)) return std::nullopt;
  Frame frame{.scope = globals_};
  const Scoped entered(frame_, &frame);
  return call(globals_->get(name), {.node = &tree});
}

Datum Interpreter::module_named(const std::string& name, const Syntax& importer) {
  const std::string package = name.substr(0, name.find('.'));
  imports_unsloth_ = imports_unsloth_ || package == "unsloth";
  const bool is_configs = name.ends_with(".config_registry");  // torchtitan's, which users edit in their checkout
  if ((has_word(libraries, package) && !is_configs) || modules_.size() >= most_modules) return library_name(name);
  std::string path = name;
  std::ranges::replace(path, '.', '/');
  const std::string folder = importer.file ? folder_of(*importer.file) : ".";
  for (const std::string& file : {join_path(folder, path + ".py"), join_path(folder, path + "/__init__.py"),
                                  path + ".py", path + "/__init__.py"}) {
    if (const auto known = modules_.find(name); known != modules_.end()) return Datum(*known->second);
    if (const Syntax* tree = surroundings_.files.script(file, Language::python)) return Datum(run_module(*tree, name));
  }
  return library_name(name);
}

void Interpreter::import_from(const Syntax& statement) {
  const Datum module = module_named(statement.text(), statement);
  const Object* own = as(Object::Kind::scope, module);
  for (const Syntax* alias : statement.all("names")) {
    const std::string& name = alias->text();
    const std::string& bound = (*alias)["asname"] ? (*alias)["asname"].text() : name;
    if (name != "*") {
      const bool is_submodule = own && !own->field(name);
      bind(bound, is_submodule ? module_named(statement.text() + "." + name, statement) : attribute_of(module, name));
    } else if (own) {
      for (const Field& field : std::vector(own->fields)) {
        if (!field.name.starts_with('_')) bind(field.name, field.value, field.written);
      }
    }
  }
}

void Interpreter::run_import(const Syntax& statement) {
  if (statement.kind == "ImportFrom" && !statement.text().empty()) {
    import_from(statement);
    return;
  }
  for (const Syntax* alias : statement.all("names")) {
    const Datum whole = module_named(alias->text(), statement);
    const std::string package = alias->text().substr(0, alias->text().find('.'));
    if ((*alias)["asname"]) {
      bind((*alias)["asname"].text(), whole);
    } else {
      bind(package, package == alias->text() ? whole : module_named(package, statement));
    }
  }
}

}  // namespace willfit::python
