#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "settings/syntax.h"

namespace willfit::python {

struct Object;

// What a Python expression comes to: a constant, an object, or, by default, something that cannot be known.
class Datum {
 public:
  Datum() = default;
  explicit Datum(Value constant) : constant_(std::move(constant)) {}
  explicit Datum(Object& object) : object_(&object) {}
  static Datum none() { return Datum(Value()); }
  static Datum of(std::optional<bool> truth) { return truth ? Datum(*truth) : Datum(); }

  const Value* constant() const { return constant_ ? &*constant_ : nullptr; }
  Object* object() const { return object_; }
  const std::string* string() const { return constant_ ? constant_->get<std::string>() : nullptr; }
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;
  bool is_none() const { return constant_ && constant_->is_null(); }

 private:
  std::optional<Value> constant_;
  Object* object_ = nullptr;
};

// A variable, an attribute, a dict's entry or a keyword argument.
struct Field {
  std::string name;
  Datum value;
  const Syntax* written = nullptr;  // its value's expression. Null if it came from the command or a config file
  bool is_declared = false;         // by the script's own class, and so unknown to the library
  bool has_text_key = true;
};

// What can change in an object.
struct Contents {
  std::vector<Datum> items;
  std::vector<Field> fields;
  bool is_open = false;          // it may hold more than is known
  const Syntax* node = nullptr;  // the definition, or the call

  const Field* field(std::string_view name) const;
  // The value of a field, or the unknown.
  Datum get(std::string_view name) const;
  // An argument that may come by position or by keyword.
  std::optional<Datum> argument(size_t position, std::string_view keyword) const;
  void put(Field field);
};

struct Object : Contents {
  enum class Kind : uint8_t {
    list,
    dict,
    scope,     // `parent` is the enclosing one
    function,  // `parent` is its closure, `base` its class, its fields the defaults, and its item a bound `self`
    type,      // its items are its bases, and `parent` its body's scope
    instance,  // `parent` is its type, and `base` the call that initialised the library class that it derives from
    above,     // super(): `parent` is the type, and `base` the instance
    name,      // of something in a library. `parent` is the object that it is an attribute of
    call,      // of such a name, with the arguments as its contents. `base` is the script's subclass, if any
  };

  Kind kind = Kind::list;
  std::string name;  // dotted, with the imports resolved
  Object* parent = nullptr;
  Object* base = nullptr;
  size_t serial = 0;
  bool is_certain = true;  // a call under a condition that cannot be known is not

  // The end of the dotted name, and what stands just before that.
  std::string_view last() const;
  std::string_view owner() const;
  std::string_view package() const;
};

// The object, if it is of that kind.
Object* as(Object::Kind kind, const Datum& datum);
// The library call that made it, also through a subclass.
Object* call_behind(const Datum& datum);

// The dotted path from a loaded model to one of its parts, less that many pieces at the end.
std::optional<std::string> path_in_model(const Object& part, size_t pieces_left_off);

std::optional<bool> truth_of(const Datum& datum);
std::optional<bool> are_equal(const Datum& left, const Datum& right);
// As str() gives it.
std::optional<std::string> spelling_of(const Datum& datum);
// As a setting holds it, if all of it is known. torch's dtypes become their names.
std::optional<Value> value_of(const Datum& datum);

}  // namespace willfit::python
