#include "base/scoped.h"
#include "base/text.h"
#include "scripts/python/interpreter.h"
#include "scripts/python/operators.h"

namespace willfit::python {

using Kind = Object::Kind;

Datum Interpreter::evaluate(const Syntax& node) {
  surroundings_.spend(1);
  if (depth_ > deepest_evaluation) return {};
  const Scoped deeper(depth_, depth_ + 1);
  const std::string& kind = node.kind;
  if (kind == "Constant") return node.value.get<std::string>() ? heap_.string(node.text()) : Datum(node.value);
  if (kind == "Name") return look_up(node.text());
  if (kind == "Call") return evaluate_call(node);
  if (kind == "Attribute") return attribute_of(evaluate(node["value"]), node.text());
  if (kind == "Subscript") return evaluate_subscript(node);
  if (has_word("List Tuple Set", kind)) return evaluate_sequence(node);
  if (kind == "Dict") return evaluate_dict(node);
  if (kind == "JoinedStr") return evaluate_text(node);
  if (kind == "IfExp") return evaluate_choice(node);
  if (kind == "BoolOp") return evaluate_logic(node);
  if (kind == "Compare") return evaluate_comparison(node);
  if (has_word("ListComp SetComp GeneratorExp DictComp", kind)) return evaluate_comprehension(node);
  if (kind == "Lambda") return define_function(node);
  if (kind == "UnaryOp") return apply_unary(heap_, node["op"].kind, evaluate(node["operand"]));
  if (kind == "BinOp") {
    const Datum left = evaluate(node["left"]);
    return apply_binary(heap_, node["op"].kind, left, evaluate(node["right"]));
  }
  if (!has_word("NamedExpr Await Yield YieldFrom", kind)) return {};
  Datum value = evaluate(node["value"]);
  assign(node["target"], value, &node["value"]);
  if (kind.starts_with("Yield")) frame_->result = Datum();
  return value;
}

Datum Interpreter::evaluate_sequence(const Syntax& node) {
  Datum list = heap_.list({});
  for (const Syntax* item : node.all("elts")) {
    const bool is_starred = item->kind == "Starred";
    call_method(heap_, list, is_starred ? "extend" : "append",
                {.items = {evaluate(is_starred ? (*item)["value"] : *item)}});
  }
  return list;
}

Datum Interpreter::evaluate_dict(const Syntax& node) {
  const Datum dict(heap_.make(Kind::dict));
  const auto keys = node.all("keys");
  const auto values = node.all("values");
  for (size_t i = 0; i < keys.size() && i < values.size(); ++i) {
    const Datum key = evaluate(*keys[i]);
    const Datum value = evaluate(*values[i]);
    if (keys[i]->kind == "Missing") {
      call_method(heap_, dict, "update", {.items = {value}});
    } else {
      set_item(dict, key, value, values[i]);
    }
  }
  return dict;
}

Datum Interpreter::evaluate_text(const Syntax& node) {
  std::string result;
  bool is_known = true;
  for (const Syntax* part : node.all("values")) {
    const auto spelt = spelling_of(evaluate(part->kind == "FormattedValue" ? (*part)["value"] : *part));
    is_known = is_known && spelt && !(*part)["format_spec"];
    if (spelt && result.size() <= most_script_bytes) result += *spelt;
  }
  return is_known ? heap_.string(result) : Datum();
}

Datum Interpreter::evaluate_choice(const Syntax& node) {
  if (const auto truth = truth_of(evaluate(node["test"]))) return evaluate(node[*truth ? "body" : "orelse"]);
  Datum first;
  Datum second;
  const auto into = [&](Datum& result, std::string_view role) {
    result = evaluate(node[role]);
    return Flow::next;
  };
  fork([&] { return into(first, "body"); }, [&] { return into(second, "orelse"); });
  return heap_.either(first, second);
}

Datum Interpreter::evaluate_logic(const Syntax& node) {
  const bool decisive = node["op"].kind == "Or";
  bool is_sure = true;
  Datum value;
  for (const Syntax* operand : node.all("values")) {
    value = evaluate(*operand);
    const auto truth = truth_of(value);
    // `unknown and False` is false either way. `unknown or 4` may be any number.
    if (truth == decisive) return is_sure || (value.constant() && value.constant()->get<bool>()) ? value : Datum();
    is_sure = is_sure && (truth || operand == &node.children.back());
  }
  return is_sure ? value : Datum();
}

Datum Interpreter::evaluate_comparison(const Syntax& node) {
  const auto operators = node.all("ops");
  const auto operands = node.all("comparators");
  Datum left = evaluate(node["left"]);
  bool is_sure = true;
  for (size_t i = 0; i < operators.size() && i < operands.size(); ++i) {
    const Datum right = evaluate(*operands[i]);
    if (right.object() == environment_) load_variable(left);
    const auto holds = compare(operators[i]->kind, left, right);
    if (holds == false) return Datum(false);
    is_sure = is_sure && holds;
    left = right;
  }
  return is_sure ? Datum(true) : Datum();
}

Datum Interpreter::evaluate_subscript(const Syntax& node) {
  const Datum whole = evaluate(node["value"]);
  const Syntax& index = node["slice"];
  if (index.kind != "Slice") return item_of(whole, evaluate(index));
  const auto bound = [&](std::string_view role) { return index[role] ? evaluate(index[role]) : Datum::none(); };
  const Datum lower = bound("lower");
  return index["step"] ? Datum() : slice_of(heap_, whole, lower, bound("upper"));
}

Datum Interpreter::evaluate_comprehension(const Syntax& node) {
  const Datum result(heap_.make(node.kind == "DictComp" ? Kind::dict : Kind::list));
  Object& scope = heap_.make(Kind::scope);
  scope.parent = frame_->scope;
  const Scoped entered(frame_->scope, &scope);
  comprehend(node, 0, result);
  return result;
}

void Interpreter::comprehend(const Syntax& node, size_t level, const Datum& result) {
  if (depth_ > deepest_evaluation) return;
  const Scoped deeper(depth_, depth_ + 1);
  const auto generators = node.all("generators");
  if (level == generators.size()) {
    if (node.kind == "DictComp") {
      const Datum key = evaluate(node["key"]);
      set_item(result, key, evaluate(node["value"]), &node["value"]);
    } else {
      call_method(heap_, result, "append", {.items = {evaluate(node["elt"])}});
    }
    return;
  }
  const Syntax& generator = *generators[level];
  const auto inner = [&] {
    comprehend(node, level + 1, result);
    return Flow::next;
  };
  run_loop(generator["target"], evaluate(generator["iter"]), [&] {
    bool is_sure = true;
    for (const Syntax* condition : generator.all("ifs")) {
      const auto truth = truth_of(evaluate(*condition));
      if (truth == false) return Flow::next;
      is_sure = is_sure && truth;
    }
    return is_sure ? inner() : fork(inner, [] { return Flow::next; });
  });
}

}  // namespace willfit::python
