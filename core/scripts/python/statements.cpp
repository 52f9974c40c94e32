#include <algorithm>
#include <utility>

#include "base/scoped.h"
#include "base/text.h"
#include "scripts/python/interpreter.h"
#include "scripts/python/operators.h"

namespace willfit::python {

Interpreter::Interpreter(Surroundings& surroundings, Start start)
    : surroundings_(surroundings),
      start_(std::move(start)),
      heap_(surroundings),
      options_(heap_, start_.settings, start_.arguments),
      shell_(surroundings),
      environment_(&heap_.make(Object::Kind::dict)) {}

void Interpreter::run_script(const Syntax& tree) { globals_ = &run_module(tree, "__main__"); }

Interpreter::Flow Interpreter::run_block(const Syntax& parent, std::string_view role) {
  for (const Syntax* statement : parent.all(role)) {
    if (const Flow flow = run(*statement); flow != Flow::next) return flow;
  }
  return Flow::next;
}

Interpreter::Flow Interpreter::run(const Syntax& statement) {
  surroundings_.spend(1);
  if (depth_ > deepest_evaluation) return Flow::next;
  const Scoped deeper(depth_, depth_ + 1);
  const std::string& kind = statement.kind;
  const auto body = [&] { return run_block(statement, "body"); };
  if (kind == "If") return run_if(statement);
  if (kind == "For" || kind == "AsyncFor") {
    const Scoped freezing(freezes_, freezes_in(statement));
    return run_loop(statement["target"], evaluate(statement["iter"]), body);
  }
  if (kind == "While") {
    return truth_of(evaluate(statement["test"])) == false ? Flow::next : run_loop(statement["target"], {}, body);
  }
  if (kind == "Try" || kind == "TryStar") return run_try(statement);
  if (kind == "Match") return run_match(evaluate(statement["subject"]), statement.all("cases"));
  if (kind == "With" || kind == "AsyncWith") {
    for (const Syntax* item : statement.all("items")) {
      assign((*item)["optional_vars"], evaluate((*item)["context_expr"]), &(*item)["context_expr"]);
    }
    return body();
  }
  if (kind == "Break") return Flow::broke;
  if (kind == "Continue") return Flow::continued;
  if (kind == "Return") {
    const Datum result = statement["value"] ? evaluate(statement["value"]) : Datum::none();
    frame_->result = frame_->result ? heap_.either(*frame_->result, result) : result;
    return Flow::returned;
  }
  run_simple(statement);
  // A job that runs took the other branch. Where there is none, a token or a file is missing only here.
  const bool stops = std::exchange(exits_, false) || kind == "Raise";
  return stops && forks_ > 0 ? Flow::stopped : Flow::next;
}

void Interpreter::run_simple(const Syntax& statement) {
  const std::string& kind = statement.kind;
  const Syntax& written = statement["value"];
  if (kind == "Expr") {
    evaluate(written);
  } else if (kind == "Assign" || (kind == "AnnAssign" && written)) {
    const Datum value = evaluate(written);
    for (const Syntax* target : statement.all(kind == "Assign" ? "targets" : "target"))
      assign(*target, value, &written);
  } else if (kind == "AugAssign") {
    const Datum before = evaluate(statement["target"]);
    assign(statement["target"], apply_binary(heap_, statement["op"].kind, before, evaluate(written)), &statement);
  } else if (kind == "FunctionDef" || kind == "AsyncFunctionDef") {
    bind(statement.text(), define_function(statement));
  } else if (kind == "ClassDef") {
    define_class(statement);
  } else if (kind == "Import" || kind == "ImportFrom") {
    run_import(statement);
  } else if (kind == "Global" || kind == "Nonlocal") {
    for (const Syntax* name : statement.all("names")) frame_->outer_names.push_back(name->text());
  } else if (kind == "Delete") {
    for (const Syntax* target : statement.all("targets")) remove(*target);
  }
}

Interpreter::Flow Interpreter::run_if(const Syntax& statement) {
  if (const auto truth = truth_of(evaluate(statement["test"]))) return run_block(statement, *truth ? "body" : "orelse");
  return fork([&] { return run_block(statement, "body"); }, [&] { return run_block(statement, "orelse"); });
}

Interpreter::Flow Interpreter::run_try(const Syntax& statement) {
  const auto has = [](const Syntax& block, std::string_view kinds) {
    return std::ranges::any_of(block.all("body"), [&](const Syntax* inner) { return has_word(kinds, inner->kind); });
  };
  if (forks_ == 0 && has(statement, "Import ImportFrom") && has(statement["handlers"], "Assign")) {
    surroundings_.assume(text("The imports at {} succeed.", statement.where()));
  }
  Flow flow = run_block(statement, "body");
  if (flow == Flow::next) flow = run_block(statement, "orelse");
  const Flow last = run_block(statement, "finalbody");
  return last == Flow::next ? flow : last;
}

Interpreter::Flow Interpreter::run_match(const Datum& subject, std::span<const Syntax* const> cases) {
  if (cases.empty() || depth_ > deepest_evaluation) return Flow::next;
  const Scoped deeper(depth_, depth_ + 1);
  const Syntax& pattern = (*cases.front())["pattern"];
  std::optional<bool> matches;
  if (pattern.kind == "MatchValue") matches = are_equal(subject, evaluate(pattern["value"]));
  if (pattern.kind == "MatchAs" && pattern.children.empty() && pattern.text().empty()) matches = true;
  const auto taken = [&] { return run_block(*cases.front(), "body"); };
  const auto others = [&] { return run_match(subject, cases.subspan(1)); };
  if (matches == false) return others();
  return matches && !(*cases.front())["guard"] ? taken() : fork(taken, others);
}

// A loop whose rounds cannot be counted runs once or not at all, which makes whatever it changes unknown.
Interpreter::Flow Interpreter::run_loop(const Syntax& target, const Datum& iterable,
                                        const std::function<Flow()>& body) {
  const Scoped own_loop(frame_->may_have_left_loop, false);
  const auto items = items_of(iterable);
  bool is_counted = items.has_value();
  for (const Datum& item : items.value_or(std::vector<Datum>())) {
    is_counted = !frame_->may_have_left_loop && !surroundings_.is_hurried();
    if (!is_counted) break;
    assign(target, item, nullptr);
    const Flow flow = body();
    if (flow == Flow::broke) break;
    if (flow == Flow::returned || flow == Flow::stopped) return flow;
  }
  if (is_counted) return Flow::next;
  const auto once = [&] {
    assign(target, {}, nullptr);
    body();
    return Flow::next;
  };
  return fork(once, [] { return Flow::next; });
}

Interpreter::Flow Interpreter::fork(const std::function<Flow()>& first, const std::function<Flow()>& second) {
  struct Outcome {
    Flow flow;
    Heap::Changes changes;
    size_t first_serial;
    size_t end_serial;
  };
  const auto attempt = [&](const std::function<Flow()>& branch) {
    const Scoped deeper(forks_, forks_ + 1);
    const size_t start = heap_.size();
    heap_.begin_branch();
    const Flow flow = branch();
    return Outcome{flow, heap_.end_branch(), start, heap_.size()};
  };
  Outcome one = attempt(first);
  Outcome other = attempt(second);
  if (one.flow > other.flow) std::swap(one, other);  // `one` goes furthest
  const auto made_in = [](const Outcome& branch, const Object* call) {
    return call->serial >= branch.first_serial && call->serial < branch.end_serial;
  };

  if (other.flow == Flow::stopped) {
    std::erase_if(heap_.calls, [&](const Object* call) { return made_in(other, call); });
    heap_.adopt(one.changes);
    return one.flow == Flow::stopped && forks_ == 0 ? Flow::next : one.flow;
  }
  surroundings_.spend(std::ssize(heap_.calls) / 256);
  for (Object* call : heap_.calls) call->is_certain = call->is_certain && !made_in(one, call) && !made_in(other, call);
  if (other.flow == Flow::returned && one.flow != Flow::returned) {  // its locals are gone
    other.changes.erase(frame_->scope->serial);
    if (const auto locals = one.changes.find(frame_->scope->serial); locals != one.changes.end()) {
      other.changes.insert(*locals);
    }
  }
  heap_.merge(one.changes, other.changes);
  if (one.flow == other.flow) return one.flow;
  if (one.flow == Flow::broke || other.flow == Flow::broke) frame_->may_have_left_loop = true;
  return one.flow == Flow::next ? Flow::next : Flow::continued;
}

}  // namespace willfit::python
