// Variables, attributes and items.
#include <algorithm>

#include "base/text.h"
#include "scripts/python/interpreter.h"
#include "scripts/python/operators.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

constexpr size_t longest_name = 200;

// What a script asks of its TrainingArguments, where every release has the same default.
std::optional<Datum> usual_argument(const Object& call, const std::string& name) {
  if (call.is_open) return std::nullopt;
  if (call.last().ends_with("TrainingArguments") && has_word("bf16 gradient_checkpointing", name)) return Datum(false);
  if (!call.last().ends_with("TrainingArguments") && !call.last().ends_with("Config")) return std::nullopt;
  if (has_word("do_train do_predict fp16 fsdp push_to_hub use_cpu use_liger_kernel use_vllm", name))
    return Datum(false);
  if (has_word("deepspeed resume_from_checkpoint gradient_checkpointing_kwargs model_init_kwargs", name)) {
    return Datum::none();
  }
  if (name == "gradient_accumulation_steps") return Datum(1);
  const Field* strategy = call.field(call.field("eval_strategy") ? "eval_strategy" : "evaluation_strategy");
  if (name == "eval_strategy") return strategy ? strategy->value : Datum("no");
  if (name == "do_eval") return strategy ? Datum::of(compare("NotEq", strategy->value, Datum("no"))) : Datum(false);
  return std::nullopt;
}

}  // namespace

Datum Interpreter::library_name(const std::string& name, Object* parent) {
  if (name == "os.environ") return Datum(*environment_);
  if (name == "sys.argv") return options_.argv();
  if (name.size() > longest_name) return {};
  if (const size_t call = name.rfind("()."); parent && start_.attribute && call != std::string::npos) {
    if (const auto known = start_.attribute(*parent, name.substr(call + 3))) return heap_.from_value(*known, nullptr);
  }
  Object& object = heap_.make(Kind::name, name);
  object.parent = parent;
  return Datum(object);
}

// A name that nothing defines is a builtin, or a library's whose import was left out.
Datum Interpreter::look_up(const std::string& name) {
  for (const Object* scope = frame_->scope; scope; scope = scope->parent) {
    surroundings_.spend(std::ssize(scope->fields) / 64);
    const Field* found = scope->field(name);
    if (found) return found->value.string() ? heap_.string(*found->value.string()) : found->value;
  }
  return library_name(name);
}

void Interpreter::bind(const std::string& name, const Datum& value, const Syntax* written) {
  Object* scope = frame_->scope;
  if (std::ranges::count(frame_->outer_names, name) > 0) {
    while (scope->parent && (scope == frame_->scope || !scope->field(name))) scope = scope->parent;
  }
  heap_.edit(*scope).put({name, value, written});
}

void Interpreter::assign(const Syntax& target, const Datum& value, const Syntax* written) {
  if (target.kind == "Name") bind(target.text(), value, written);
  if (target.kind == "Starred") assign(target["value"], {}, written);
  if (target.kind == "Attribute") set_attribute(evaluate(target["value"]), {target.text(), value, written});
  if (target.kind == "Subscript") {
    const Datum whole = evaluate(target["value"]);
    set_item(whole, evaluate(target["slice"]), value, written);
  }
  if (target.kind != "Tuple" && target.kind != "List") return;
  const auto targets = target.all("elts");
  auto items = items_of(value).value_or(std::vector<Datum>());
  // `model, tokenizer = load(...)`: each stands for the call.
  if (items.size() != targets.size()) items.assign(targets.size(), as(Kind::call, value) ? value : Datum());
  for (size_t i = 0; i < targets.size(); ++i) assign(*targets[i], items[i], written);
}

// Only an item matters: a variable that is deleted is not read again.
void Interpreter::remove(const Syntax& target) {
  const Datum whole = target.kind == "Subscript" ? evaluate(target["value"]) : Datum();
  if (as(Kind::dict, whole) || as(Kind::list, whole))
    call_method(heap_, whole, "pop", {.items = {evaluate(target["slice"])}});
}

Datum Interpreter::attribute_of(const Datum& owner, const std::string& name) {
  if (owner.string() && name == "parent") return Datum(folder_of(*owner.string()));
  Object* object = owner.object();
  if (!object) return owner.constant() ? Datum() : library_name("?." + name);
  if (object->kind != Kind::function && object->field(name)) return object->get(name);
  if (name == "__dict__") return call_reflection("vars", {.items = {owner}}).value_or(Datum());
  switch (object->kind) {
    case Kind::type: return member_of(*object, name, owner).value_or(Datum());
    case Kind::instance:
      if (const auto member = object->parent ? member_of(*object->parent, name, owner) : std::nullopt) return *member;
      return attribute_of(object->base ? Datum(*object->base) : Datum(), name);
    case Kind::call:
      if (const auto usual = usual_argument(*object, name)) return *usual;
      return with_layers_listed(library_name(text("{}().{}", object->last(), name), object));
    case Kind::name:
      if (const auto dtype = name == "is_floating_point" ? spelling_of(owner) : std::nullopt) {
        return Datum(dtype->find("float") != std::string::npos);
      }
      return with_layers_listed(library_name(object->name + "." + name, object->parent));
    case Kind::scope:  // a package, whose modules are loaded by their own imports
      return modules_.contains(object->name + "." + name) ? Datum(*modules_[object->name + "." + name]) : Datum();
    default: return {};
  }
}

void Interpreter::set_attribute(const Datum& owner, const Field& field) {
  Object* object = owner.object();
  if (object && object->kind == Kind::type) object = object->parent;
  const bool is_libraries = !object || object->kind == Kind::name || object->kind == Kind::call;
  const bool is_config = object && object->kind == Kind::call &&
                         (object->last().ends_with("Config") || object->last().ends_with("Arguments"));
  if (is_config || !is_libraries) heap_.edit(*object).put(field);
  if (!is_libraries) return;
  // `model.config.use_cache = False` counts as a call of "...config.use_cache=".
  Object setter;
  setter.name = text("{}.{}=", object ? object->name : "?", field.name);
  setter.parent = object && object->kind == Kind::name ? object->parent : object;
  record(setter, {.fields = {field}, .node = field.written});
}

Datum Interpreter::item_of(const Datum& whole, const Datum& key) {
  if (whole.object() == environment_) load_variable(key);
  if (const Object* dict = as(Kind::dict, whole)) {
    const auto name = spelling_of(key);
    return name ? dict->get(*name) : Datum();
  }
  const Object* list = as(Kind::list, whole);
  const auto given = key.integer();
  if (!list || !given || (*given < 0 && list->is_open)) return {};
  const int64_t index = *given < 0 ? *given + std::ssize(list->items) : *given;
  return index >= 0 && index < std::ssize(list->items) ? list->items[index] : Datum();
}

void Interpreter::set_item(const Datum& whole, const Datum& key, const Datum& value, const Syntax* written) {
  const auto name = spelling_of(key);
  const int64_t index = key.integer().value_or(-1);
  Object* dict = as(Kind::dict, whole);
  Object* list = as(Kind::list, whole);
  if (dict && name && std::ssize(dict->fields) < most_script_items) {
    heap_.edit(*dict).put({.name = *name, .value = value, .written = written, .has_text_key = key.string() != nullptr});
  } else if (list && index >= 0 && index < std::ssize(list->items)) {
    heap_.edit(*list).items[index] = value;
  } else if (list || (dict && dict != environment_)) {
    call_method(heap_, whole, "clear", {});
  }
}

}  // namespace willfit::python
