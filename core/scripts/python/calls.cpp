#include <algorithm>
#include <ranges>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/python/interpreter.h"
#include "scripts/python/operators.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

constexpr size_t deepest_call = 24;
constexpr size_t deepest_call_in_a_hurry = 4;

std::vector<const Syntax*> positional_parameters(const Syntax& parameters) {
  auto names = parameters.all("posonlyargs");
  for (const Syntax* name : parameters.all("args")) names.push_back(name);
  return names;
}

}  // namespace

Contents Interpreter::arguments_of(const Syntax& node) {
  Contents arguments{.node = &node};
  for (const Syntax* argument : node.all("args")) {
    const bool is_starred = argument->kind == "Starred";
    const Datum value = evaluate(is_starred ? (*argument)["value"] : *argument);
    const auto items = is_starred ? items_of(value) : std::vector{value};
    if (items) arguments.items.insert(arguments.items.end(), items->begin(), items->end());
    arguments.is_open = arguments.is_open || !items;
  }
  for (const Syntax* keyword : node.all("keywords")) {
    const Syntax& written = (*keyword)["value"];
    const Datum value = evaluate(written);
    if (!keyword->text().empty()) {
      arguments.put({keyword->text(), value, &written});
      continue;
    }
    const Object* dict = as(Kind::dict, value);
    arguments.is_open = arguments.is_open || !dict || dict->is_open;
    for (const Field& field : dict ? dict->fields : std::vector<Field>()) {
      arguments.put({field.name, field.value, field.written ? field.written : &written});
    }
  }
  return arguments;
}

Datum Interpreter::evaluate_call(const Syntax& node) {
  const Syntax& callee = node["func"];
  if (callee.kind != "Attribute") {
    const Datum function = evaluate(callee);
    return call(function, arguments_of(node));
  }
  const Datum owner = evaluate(callee["value"]);
  const Contents arguments = arguments_of(node);
  if (owner.object() == environment_ && !arguments.items.empty()) load_variable(arguments.items.front());
  if (const Object* layers = as(Kind::list, owner)) {
    if (const auto result = call_on_layers(*layers, callee.text(), arguments)) return *result;
  }
  if (owner.constant() || as(Kind::list, owner) || as(Kind::dict, owner)) {
    return call_method(heap_, owner, callee.text(), arguments);
  }
  if (const Object* above = as(Kind::above, owner)) return call_above(*above, callee.text(), arguments);
  return call(attribute_of(owner, callee.text()), arguments);
}

Datum Interpreter::call(const Datum& callee, const Contents& arguments) {
  Object* object = callee.object();
  if (!object || depth_ > deepest_evaluation) return {};
  const Scoped deeper(depth_, depth_ + 1);
  if (object->kind == Kind::function) return call_function(*object, arguments);
  if (object->kind == Kind::type) return instantiate(*object, arguments);
  if (object->kind == Kind::name) return call_library(*object, arguments);
  if (object->name == "functools.partial" && !object->items.empty()) {
    Contents all = *object;
    all.items.erase(all.items.begin());
    all.items.insert(all.items.end(), arguments.items.begin(), arguments.items.end());
    for (const Field& field : arguments.fields) all.put(field);
    all.is_open = all.is_open || arguments.is_open;
    return call(object->items.front(), all);
  }
  return call(attribute_of(callee, "__call__"), arguments);
}

Datum Interpreter::define_function(const Syntax& node) {
  Object& function = heap_.make(Kind::function, node.text());
  function.node = &node;
  function.parent = frame_->scope;
  const Syntax& parameters = node["args"];
  const auto add_defaults = [&](const std::vector<const Syntax*>& names, const std::vector<const Syntax*>& defaults) {
    for (size_t i = 1; i <= std::min(names.size(), defaults.size()); ++i) {
      const Syntax* written = defaults[defaults.size() - i];
      if (written->kind != "Missing") function.put({names[names.size() - i]->text(), evaluate(*written), written});
    }
  };
  add_defaults(positional_parameters(parameters), parameters.all("defaults"));
  add_defaults(parameters.all("kwonlyargs"), parameters.all("kw_defaults"));
  return Datum(function);
}

void Interpreter::bind_parameters(const Object& function, const Contents& arguments, Object& scope) {
  const Syntax& parameters = (*function.node)["args"];
  auto names = positional_parameters(parameters);
  const size_t by_position = std::min(names.size(), arguments.items.size());
  for (const Syntax* name : parameters.all("kwonlyargs")) names.push_back(name);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string& name = names[i]->text();
    const Datum fallback = arguments.is_open ? Datum() : function.get(name);
    scope.put({name, arguments.argument(i < by_position ? i : std::string::npos, name).value_or(fallback)});
  }
  if (parameters["kwarg"]) {
    Object& rest = heap_.make(Kind::dict);
    rest.is_open = arguments.is_open;
    for (const Field& field : arguments.fields) {
      if (!scope.field(field.name)) rest.put(field);
    }
    scope.put({parameters["kwarg"].text(), Datum(rest)});
  }
  if (parameters["vararg"]) {
    const auto first = arguments.items.begin() + static_cast<std::ptrdiff_t>(by_position);
    scope.put({parameters["vararg"].text(), heap_.list({first, arguments.items.end()})});
  }
}

Datum Interpreter::call_function(const Object& function, Contents arguments) {
  const size_t deepest = surroundings_.is_hurried() ? deepest_call_in_a_hurry : deepest_call;
  if (running_.size() >= deepest || std::ranges::count(running_, function.node) > 1) return {};
  called_.insert(function.node);
  arguments.items.insert(arguments.items.begin(), function.items.begin(), function.items.end());
  Object& scope = heap_.make(Kind::scope);
  scope.parent = function.base ? function.parent->parent : function.parent;  // a method does not see its class's body
  bind_parameters(function, arguments, scope);

  Frame frame{.scope = &scope, .function = &function, .self = arguments.argument(0, "self").value_or(Datum())};
  const Scoped entered(frame_, &frame);
  running_.push_back(function.node);
  Datum result = Datum::none();
  if (function.node->kind == "Lambda") {
    result = evaluate((*function.node)["body"]);
  } else if (const Flow flow = run_block(*function.node, "body"); flow == Flow::stopped) {
    exits_ = true;
  } else if (frame.result) {
    result = flow == Flow::returned ? *frame.result : heap_.either(*frame.result, result);
  }
  running_.pop_back();
  return result;
}

Datum Interpreter::record(const Object& callee, const Contents& arguments) {
  surroundings_.spend(std::ssize(arguments.fields) + std::ssize(arguments.items));
  Object& call = heap_.make(Kind::call, callee.name);
  static_cast<Contents&>(call) = arguments;
  call.parent = callee.parent;
  heap_.calls.push_back(&call);
  return Datum(call);
}

void Interpreter::run_uncalled() {
  Frame frame{.scope = globals_};
  const Scoped entered(frame_, &frame);

  const std::vector<Field> defined = globals_->fields;
  const auto is_uncalled = [&](const Datum& datum) {
    const Object* function = as(Kind::function, datum);
    return function && !called_.contains(function->node);
  };
  const Datum self(heap_.make(Kind::instance));
  self.object()->is_open = true;
  // The last first, since that is usually the one that calls the others.
  for (const Field& field : std::views::reverse(defined)) {
    if (is_uncalled(field.value)) {
      const auto parameters = positional_parameters((*field.value.object()->node)["args"]);
      const bool is_method = !parameters.empty() && parameters.front()->text() == "self";
      if (!is_method) call(field.value, {.node = field.value.object()->node});
    } else if (Object* type = as(Kind::type, field.value); type && !library_base(*type)) {
      const Datum instance = instantiate(*type, {.node = type->node});
      for (const Field& member : std::vector(type->parent->fields)) {
        if (is_uncalled(member.value)) call(attribute_of(instance, member.name), {.node = type->node});
      }
    }
  }
  // Methods that were pasted without their class share one `self`, in the order written.
  for (const Field& field : defined) {
    if (is_uncalled(field.value)) call(field.value, {.items = {self}, .node = field.value.object()->node});
  }
}

}  // namespace willfit::python
