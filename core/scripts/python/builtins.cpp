// The functions of Python's own that scripts compute their settings with.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "scripts/python/operators.h"

namespace willfit::python {
namespace {

using Kind = Object::Kind;

Datum whole(double number) { return std::abs(number) < 1e15 ? Datum(static_cast<int64_t>(number)) : Datum(); }

Datum on_number(std::string_view name, const Datum& given) {
  const auto number = given.string() ? parse_number(trim(*given.string())) : given.number();
  if (!number) return {};
  if (name == "float") return Datum(*number);
  if (name == "abs") return given.integer() ? whole(std::abs(*number)) : Datum(std::abs(*number));
  if (name == "math.sqrt") return *number < 0 ? Datum() : Datum(std::sqrt(*number));
  if (name == "math.ceil") return whole(std::ceil(*number));
  if (name == "math.floor") return whole(std::floor(*number));
  return whole(name == "round" ? std::nearbyint(*number) : std::trunc(*number));
}

Datum reduce(Heap& heap, std::string_view name, const std::vector<Datum>& items) {
  if (name == "any" || name == "all") {
    const bool decisive = name == "any";
    bool is_sure = true;
    for (const Datum& item : items) {
      if (truth_of(item) == decisive) return Datum(decisive);
      is_sure = is_sure && truth_of(item).has_value();
    }
    return is_sure ? Datum(!decisive) : Datum();
  }
  Datum result = name == "sum" || items.empty() ? Datum(0) : items.front();
  for (const Datum& item : items) {
    if (name == "sum") {
      result = apply_binary(heap, "Add", result, item);
    } else if (const auto wins = compare(name == "min" ? "Lt" : "Gt", item, result); wins != false) {
      result = wins ? item : Datum();
    }
  }
  return result;
}

Datum range_of(Heap& heap, const std::vector<Datum>& bounds) {
  std::vector<int64_t> numbers;
  for (const Datum& bound : bounds) {
    const auto number = bound.integer();
    if (!number || std::abs(static_cast<double>(*number)) > 1e15) return {};
    numbers.push_back(*number);
  }
  if (numbers.size() == 1) numbers.insert(numbers.begin(), 0);
  if (numbers.size() == 2) numbers.push_back(1);
  if (numbers.size() != 3 || numbers[2] == 0) return {};
  std::vector<Datum> items;
  for (int64_t i = numbers[0]; numbers[2] > 0 ? i < numbers[1] : i > numbers[1]; i += numbers[2]) {
    if (std::ssize(items) == most_script_items) return {};
    items.emplace_back(i);
  }
  return heap.list(items);
}

Datum pair_up(Heap& heap, const Datum& left, const Datum& right) {
  const auto first = items_of(left);
  const auto second = items_of(right);
  if (!first || !second) return {};
  std::vector<Datum> pairs(std::min(first->size(), second->size()));
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = heap.list({(*first)[i], (*second)[i]});
  return heap.list(pairs);
}

Datum is_instance(const Datum& datum, const Datum& types) {
  const Value* constant = datum.constant();
  std::string_view own = as(Kind::dict, datum) ? "dict" : "";
  if (as(Kind::list, datum)) own = "list tuple set";
  if (constant) own = std::array{"NoneType", "bool int", "int", "float", "str", "", ""}[constant->data().index()];
  if (own.empty()) return {};
  const auto names = items_of(types).value_or(std::vector{types});
  return Datum(std::ranges::any_of(
      names, [&](const Datum& type) { return as(Kind::name, type) && has_word(own, type.object()->name); }));
}

std::optional<Datum> on_sequence(Heap& heap, std::string_view name, const Contents& arguments) {
  const std::vector<Datum>& given = arguments.items;
  const Datum first = given.empty() ? heap.list({}) : given.front();
  const auto items = items_of(first);
  if (has_word("list tuple set frozenset", name)) return items ? heap.list(*items) : Datum();
  if (name == "len") return items ? Datum(std::ssize(*items)) : Datum();
  if (name == "range") return range_of(heap, given);
  if (name == "zip") return given.size() == 2 ? pair_up(heap, first, given[1]) : Datum();
  if (name == "enumerate") {
    const Datum start = arguments.argument(1, "start").value_or(Datum(0));
    const Datum count = items ? Datum(std::ssize(*items)) : Datum();
    return pair_up(heap, range_of(heap, {start, apply_binary(heap, "Add", start, count)}), first);
  }
  if (!has_word("min max sum any all", name)) return std::nullopt;
  if (!arguments.fields.empty() || arguments.is_open) return Datum();
  if (given.size() > 1) return name == "sum" ? Datum() : reduce(heap, name, given);
  return items ? reduce(heap, name, *items) : Datum();
}

}  // namespace

std::optional<Datum> call_builtin(Heap& heap, std::string_view name, const Contents& arguments) {
  const Datum first = arguments.items.empty() ? Datum() : arguments.items.front();
  if (has_word("int float abs round math.ceil math.floor math.sqrt", name)) {
    return arguments.items.size() == 1 ? on_number(name, first) : Datum();
  }
  if (name == "bool") return Datum::of(truth_of(first));
  if (name == "str") {
    const auto spelt = spelling_of(first);
    return spelt ? Datum(*spelt) : Datum();
  }
  if (name == "isinstance") return is_instance(first, arguments.argument(1, "").value_or(Datum()));
  if (has_word("dict collections.OrderedDict", name)) {
    Datum dict(heap.make(Kind::dict));
    call_method(heap, dict, "update", arguments);
    return dict;
  }
  if (name == "print") return Datum::none();
  return on_sequence(heap, name, arguments);
}

}  // namespace willfit::python
