#include "scripts/python/operators.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

constexpr double largest_exact = 9007199254740992.0;  // 2^53

Datum on_numbers(std::string_view name, double left, double right, bool are_whole) {
  double result = NAN;
  if (name == "Add") result = left + right;
  if (name == "Sub") result = left - right;
  if (name == "Mult") result = left * right;
  if (name == "Div") result = left / right;
  if (name == "FloorDiv") result = std::floor(left / right);
  if (name == "Mod") result = left - (right * std::floor(left / right));
  if (name == "Pow") result = std::pow(left, right);
  if (name == "LShift" && are_whole) result = left * std::pow(2, right);
  if (name == "RShift" && are_whole) result = std::floor(left / std::pow(2, right));
  if (!std::isfinite(result)) return {};
  if (!are_whole || name == "Div" || (name == "Pow" && right < 0)) return Datum(result);
  return std::abs(result) < largest_exact ? Datum(static_cast<int64_t>(result)) : Datum();
}

Datum repeat(Heap& heap, const Datum& sequence, int64_t times) {
  const auto items = as(Kind::list, sequence) ? items_of(sequence) : std::nullopt;
  if (times > most_script_items || (!items && !sequence.string())) return {};
  std::string letters;
  std::vector<Datum> repeated;
  for (int64_t i = 0; i < times && std::ssize(repeated) <= most_script_items; ++i) {
    if (items) repeated.insert(repeated.end(), items->begin(), items->end());
    if (!items && letters.size() <= most_script_bytes) letters += *sequence.string();
  }
  return items ? heap.list(repeated) : heap.string(letters);
}

// "%s" and "%d" alone.
Datum fill_in(Heap& heap, const std::string& pattern, const Datum& values) {
  const std::vector<Datum> items = as(Kind::list, values) ? values.object()->items : std::vector{values};
  std::string result;
  size_t next = 0;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%') {
      result += pattern[i];
      continue;
    }
    const auto spelt = next < items.size() ? spelling_of(items[next++]) : std::nullopt;
    if (!spelt || !has_word("%s %d", pattern.substr(i++, 2))) return {};
    result += *spelt;
  }
  return heap.string(result);
}

std::optional<bool> contains(const Datum& whole, const Datum& part) {
  if (whole.string() && part.string()) return whole.string()->find(*part.string()) != std::string::npos;
  const Object* object = whole.object();
  if (!object || (object->kind != Kind::dict && object->kind != Kind::list)) return std::nullopt;
  bool is_sure = !object->is_open;
  if (object->kind == Kind::dict) {
    const auto key = spelling_of(part);
    if (key && object->field(*key)) return true;
    is_sure = is_sure && key;
  }
  for (const Datum& item : object->items) {
    const auto equal = are_equal(item, part);
    if (equal == true) return true;
    is_sure = is_sure && equal.has_value();
  }
  return is_sure ? std::optional(false) : std::nullopt;
}

// Less than, equal to or more than zero.
std::optional<int> order_of(const Datum& left, const Datum& right, bool may_be_lists = true) {
  const auto first = left.number();
  const auto second = right.number();
  if (first && second) return static_cast<int>(*first > *second) - static_cast<int>(*first < *second);
  if (left.string() && right.string()) return left.string()->compare(*right.string());
  const Object* one = as(Kind::list, left);
  const Object* other = as(Kind::list, right);
  if (!may_be_lists || !one || !other || one->is_open || other->is_open) return std::nullopt;
  for (size_t i = 0; i < std::min(one->items.size(), other->items.size()); ++i) {
    if (const auto order = order_of(one->items[i], other->items[i], false); order != 0) return order;
  }
  return static_cast<int>(std::ssize(one->items) - std::ssize(other->items));
}

}  // namespace

Datum apply_binary(Heap& heap, std::string_view name, const Datum& left, const Datum& right) {
  const auto first = left.number();
  const auto second = right.number();
  if (first && second) return on_numbers(name, *first, *second, left.integer() && right.integer());
  if (left.string() && right.string() && name == "Add") return heap.string(*left.string() + *right.string());
  if (left.string() && right.string() && name == "Div") return heap.string(*left.string() + "/" + *right.string());
  if (left.string() && name == "Mod") return fill_in(heap, *left.string(), right);
  if (const auto times = right.integer(); times && name == "Mult") return repeat(heap, left, *times);
  if (const auto times = left.integer(); times && name == "Mult") return repeat(heap, right, *times);
  const bool joins = name == "Add" && as(Kind::list, left) && as(Kind::list, right);
  if (!joins && !(name == "BitOr" && as(Kind::dict, left))) return {};
  Datum copy = call_method(heap, left, "copy", {});
  call_method(heap, copy, joins ? "extend" : "update", {.items = {right}});
  return copy;
}

Datum apply_unary(Heap& heap, std::string_view name, const Datum& operand) {
  if (name == "Not") {
    const auto truth = truth_of(operand);
    return truth ? Datum(!*truth) : Datum();
  }
  return name == "Invert" ? Datum() : apply_binary(heap, name == "USub" ? "Sub" : "Add", Datum(0), operand);
}

std::optional<bool> compare(std::string_view name, const Datum& left, const Datum& right) {
  if (has_word("Eq NotEq Is IsNot In NotIn", name)) {
    const auto holds = name.ends_with("In") ? contains(right, left) : are_equal(left, right);
    return holds ? std::optional(*holds != has_word("NotEq IsNot NotIn", name)) : std::nullopt;
  }
  const auto order = order_of(left, right);
  if (!order) return std::nullopt;
  return *order == 0 ? name.ends_with('E') : (*order < 0) == name.starts_with('L');
}

Datum slice_of(Heap& heap, const Datum& whole, const Datum& lower, const Datum& upper) {
  const Object* list = as(Kind::list, whole);
  if (!whole.string() && (!list || list->is_open)) return {};
  if ((!lower.is_none() && !lower.integer()) || (!upper.is_none() && !upper.integer())) return {};
  const int64_t size = list ? std::ssize(list->items) : std::ssize(*whole.string());
  const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t begin = place(lower.integer().value_or(0));
  const int64_t end = std::max(begin, place(upper.integer().value_or(size)));
  if (list) return heap.list({list->items.begin() + begin, list->items.begin() + end});
  const bool is_ascii = std::ranges::all_of(*whole.string(), [](unsigned char letter) { return letter < 128; });
  return is_ascii ? heap.string(whole.string()->substr(begin, end - begin)) : Datum();
}

std::optional<std::vector<Datum>> items_of(const Datum& iterable) {
  const Object* object = iterable.object();
  if (!object || object->is_open) return std::nullopt;
  if (object->kind == Kind::list) return object->items;
  if (object->kind != Kind::dict) return std::nullopt;
  std::vector<Datum> keys;
  keys.reserve(object->fields.size());
  for (const Field& field : object->fields) keys.push_back(field.has_text_key ? Datum(field.name) : Datum());
  return keys;
}

}  // namespace willfit::python
