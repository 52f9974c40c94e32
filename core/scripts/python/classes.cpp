// A script's own classes and dataclasses.
#include <algorithm>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/python/interpreter.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

constexpr size_t most_ancestors = 16;

// The class and those of the script's that it derives from, nearest first.
std::vector<const Object*> lineage_of(const Object& type) {
  std::vector<const Object*> types{&type};
  for (size_t i = 0; i < types.size() && types.size() < most_ancestors; ++i) {
    for (const Datum& base : types[i]->items) {
      if (const Object* above = as(Kind::type, base)) types.push_back(above);
    }
  }
  return types;
}

// Its fields, as a dataclass has them.
std::vector<const Syntax*> declarations_of(const Object& type) {
  std::vector<const Syntax*> statements = type.node->all("body");
  std::erase_if(statements, [](const Syntax* statement) { return statement->kind != "AnnAssign"; });
  return statements;
}

bool is_decorated(const Syntax& definition, std::string_view name) {
  return std::ranges::any_of(definition.all("decorator_list"), [&](const Syntax* one) { return one->text() == name; });
}

}  // namespace

const Object* library_base(const Object& type) {
  for (const Object* own : lineage_of(type)) {
    for (const Datum& base : own->items) {
      const Object* name = as(Kind::name, base);
      if (name && !has_word("object ABC BaseModel BaseSettings NamedTuple", name->last())) return name;
    }
  }
  return nullptr;
}

void Interpreter::define_class(const Syntax& node) {
  Object& type = heap_.make(Kind::type, node.text());
  type.node = &node;
  for (const Syntax* base : node.all("bases")) type.items.push_back(evaluate(*base));
  type.parent = &heap_.make(Kind::scope);
  type.parent->parent = frame_->scope;
  {
    Frame frame{.scope = type.parent};
    const Scoped entered(frame_, &frame);
    run_block(node, "body");
  }
  for (const Field& member : type.parent->fields) {
    if (Object* method = as(Kind::function, member.value); method && method->parent == type.parent)
      method->base = &type;
  }
  bind(node.text(), Datum(type));
}

std::optional<Datum> Interpreter::member_of(const Object& type, const std::string& name, const Datum& self,
                                            bool skips_own) {
  for (const Object* own : lineage_of(type)) {
    const Field* member = skips_own && own == &type ? nullptr : own->parent->field(name);
    if (!member) continue;
    const Object* function = as(Kind::function, member->value);
    if (!function || is_decorated(*function->node, "staticmethod")) return member->value;
    const Object* instance = as(Kind::instance, self);
    const bool takes_class = is_decorated(*function->node, "classmethod");
    if (!instance && !takes_class) return member->value;
    Object& bound = heap_.make(Kind::function, name);
    static_cast<Contents&>(bound) = *function;
    bound.parent = function->parent;
    bound.base = function->base;
    bound.items = {takes_class && instance && instance->parent ? Datum(*instance->parent) : self};
    const bool is_property =
        is_decorated(*function->node, "property") || is_decorated(*function->node, "cached_property");
    return is_property ? call(Datum(bound), {.node = function->node}) : Datum(bound);
  }
  return std::nullopt;
}

Datum Interpreter::call_above(const Object& above, const std::string& name, const Contents& arguments) {
  Object& instance = *above.base;
  if (const auto method = member_of(*above.parent, name, Datum(instance), true)) return call(*method, arguments);
  const Object* base = library_base(*above.parent);
  if (base && name == "__init__") {
    instance.base = record(*base, arguments).object();
    instance.base->base = instance.parent;
    return Datum::none();
  }
  return call(attribute_of(instance.base ? Datum(*instance.base) : Datum(), name), arguments);
}

// As a dataclass does. One that derives from a library's class becomes a call of that class, with its own defaults.
Datum Interpreter::fill_fields(Object& type, Object& instance, const Contents& arguments) {
  const Object* base = library_base(type);
  Object& target = base ? *record(*base, arguments).object() : instance;
  target.fields = arguments.fields;
  if (base) {
    target.base = &type;
    instance.base = &target;
  }
  auto types = lineage_of(type);
  std::ranges::reverse(types);
  size_t position = base ? arguments.items.size() : 0;
  for (const Object* own : types) {
    for (const Syntax* statement : declarations_of(*own)) {
      const std::string& name = (*statement)["target"].text();
      Field field = own->parent->field(name) ? *own->parent->field(name) : Field{name, {}, statement};
      if (arguments.is_open) field.value = Datum();
      if (position < arguments.items.size()) field = {name, arguments.items[position++], arguments.node};
      if (arguments.field(name)) field = *arguments.field(name);
      field.is_declared = true;
      target.put(field);
    }
  }
  const Datum result(base && base->last().ends_with("Trainer") ? instance : target);
  if (const Field* hook = type.parent->field("__post_init__"))
    call(hook->value, {.items = {result}, .node = type.node});
  return result;
}

Datum Interpreter::instantiate(Object& type, const Contents& arguments) {
  Object& instance = heap_.make(Kind::instance, type.name);
  instance.parent = &type;
  const auto initialiser = member_of(type, "__init__", Datum(instance));
  if (!initialiser) return fill_fields(type, instance, arguments);
  call(*initialiser, arguments);
  return Datum(instance);
}

// HfArgumentParser's work for one dataclass.
Datum Interpreter::parse_into(const Datum& type) {
  Object* own = as(Kind::type, type);
  const Object* base = own ? library_base(*own) : as(Kind::name, type);
  Contents arguments = base ? options_.all_given() : Contents();
  arguments.node = own ? own->node : nullptr;
  for (const Object* declaring : own ? lineage_of(*own) : std::vector<const Object*>()) {
    for (const Syntax* statement : declarations_of(*declaring)) {
      const std::string& name = (*statement)["target"].text();
      if (const auto given = options_.given(name, (*statement)["annotation"], !base)) arguments.put({name, *given});
      options_.note(name, arguments.field(name) ? arguments.get(name) : declaring->parent->get(name), *statement);
    }
  }
  if (own) return instantiate(*own, arguments);
  return base ? record(*base, arguments) : Datum();
}

}  // namespace willfit::python
