#include "scripts/python/heap.h"

#include <algorithm>
#include <utility>

namespace willfit::python {
namespace {

using Kind = Object::Kind;

constexpr int deepest_merge = 4;

bool are_identical(const Datum& first, const Datum& second) {
  return first.object() ? first.object() == second.object() : !second.object() && are_equal(first, second) == true;
}

}  // namespace

Object& Heap::make(Kind kind, std::string name) {
  surroundings_.spend(1);
  Object& object = objects_.emplace_back();
  object.kind = kind;
  object.name = std::move(name);
  object.serial = objects_.size() - 1;
  return object;
}

Datum Heap::list(std::vector<Datum> items) {
  if (std::ssize(items) > most_script_items) return {};
  for (const Datum& item : items) surroundings_.spend(1 + (item.string() ? std::ssize(*item.string()) / 64 : 0));
  Object& object = make(Kind::list);
  object.items = std::move(items);
  return Datum(object);
}

Datum Heap::string(std::string content) {
  surroundings_.spend(std::ssize(content) / 64);
  return content.size() > most_script_bytes ? Datum() : Datum(std::move(content));
}

Datum Heap::from_value(const Value& value, const Syntax* written) {
  if (const auto* items = value.get<Value::List>()) {
    std::vector<Datum> converted;
    converted.reserve(items->size());
    for (const Value& item : *items) converted.push_back(from_value(item, written));
    return list(std::move(converted));
  }
  const auto* entries = value.get<Value::Map>();
  if (!entries) return Datum(value);
  if (std::ssize(*entries) > most_script_items) return {};
  Object& dict = make(Kind::dict);
  for (const Value::Entry& entry : *entries) dict.put({entry.key, from_value(entry.value, written), written});
  return Datum(dict);
}

Contents& Heap::edit(Object& object) {
  if (!branches_.empty() && object.serial < branches_.back().first_new &&
      branches_.back().before.try_emplace(object.serial, object).second) {
    surroundings_.spend((std::ssize(object.fields) + std::ssize(object.items)) / 4);
  }
  return object;
}

void Heap::begin_branch() { branches_.push_back({objects_.size(), {}}); }

Heap::Changes Heap::end_branch() {
  Changes changes = std::move(branches_.back().before);
  branches_.pop_back();
  for (auto& [serial, contents] : changes) std::swap<Contents>(contents, objects_[serial]);
  return changes;
}

void Heap::adopt(const Changes& changes) {
  for (const auto& [serial, contents] : changes) edit(objects_[serial]) = contents;
}

void Heap::merge(const Changes& first, const Changes& second) {
  Changes merged;
  for (const Changes* changes : {&first, &second}) {
    for (const auto& [serial, contents] : *changes) {
      if (merged.contains(serial)) continue;
      const Object& before = objects_[serial];
      const auto in = [&](const Changes& branch) -> const Contents& {
        const auto found = branch.find(before.serial);
        return found == branch.end() ? before : found->second;
      };
      merged[serial] = common(before.kind, in(first), in(second), 0);
    }
  }
  adopt(merged);
}

Contents Heap::common(Kind kind, const Contents& first, const Contents& second, int depth) {
  surroundings_.spend((std::ssize(first.fields) + std::ssize(first.items)) / 4);
  Contents both{.is_open = first.is_open || second.is_open || first.items.size() != second.items.size(),
                .node = second.node};
  for (size_t i = 0; i < std::min(first.items.size(), second.items.size()); ++i) {
    both.items.push_back(either(first.items[i], second.items[i], depth));
  }
  // A variable that only one branch sets can only be read after that branch. A keyword may or may not be there.
  const bool absence_counts = kind == Kind::dict || kind == Kind::call;
  for (const Field& field : first.fields) {
    Field& kept = both.fields.emplace_back(field);
    const Field* other = second.field(field.name);
    if (other ? !are_identical(field.value, other->value) : absence_counts) {
      kept.value = other ? either(field.value, other->value, depth) : Datum();
      if (other && !kept.written) kept.written = other->written;
    }
  }
  for (const Field& field : second.fields) {
    if (first.field(field.name)) continue;
    Field& kept = both.fields.emplace_back(field);
    if (absence_counts) kept.value = Datum();
  }
  return both;
}

Datum Heap::either(const Datum& first, const Datum& second, int depth) {
  if (are_equal(first, second) == true) return first;
  const Object* one = first.object();
  const Object* other = second.object();
  if (!one || !other || one->kind != other->kind || one->name != other->name || depth > deepest_merge) return {};
  if (one->kind == Kind::name) return one->parent == other->parent ? first : Datum();
  if (one->kind != Kind::dict && one->kind != Kind::call) return {};

  Object& merged = make(one->kind, one->name);
  merged.parent = one->parent;
  static_cast<Contents&>(merged) = common(one->kind, *one, *other, depth + 1);
  if (merged.kind == Kind::call) {
    std::erase_if(calls, [&](const Object* call) { return (call == one || call == other) && !call->is_certain; });
    calls.push_back(&merged);
  }
  return Datum(merged);
}

}  // namespace willfit::python
