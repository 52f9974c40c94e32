#include "plan/answer.h"

#include <array>

#include "estimate/answer.h"

namespace willfit {
namespace {

Value::List list_of(const std::vector<std::string>& sentences) { return {sentences.begin(), sentences.end()}; }

Value to_value(const Plan& plan) {
  return Value::Map{{"title", plan.title},
                    {"changes", plan.changes},
                    {"keeps_training_math", plan.keeps_math},
                    {"gives_up", list_of(plan.gives_up)},
                    {"notes", list_of(plan.notes)},
                    {"relative_step_time", plan.relative_step_time ? Value(*plan.relative_step_time) : Value()},
                    {"may_be_slower", plan.may_be_slower},
                    {"command", plan.command.empty() ? Value() : Value(plan.command)},
                    {"edits", plan.edits},
                    {"check", to_answer(plan.check)}};
}

}  // namespace

Value::List plans_of(const Advice& advice) {
  Value::List plans;
  for (const Plan& each : advice.plans) plans.push_back(to_value(each));
  return plans;
}

Value to_answer(const Advice& advice) {
  constexpr std::array kinds{"fix", "spare", "vary", "ways"};
  return Value::Map{{"schema", 1},
                    {"kind", kinds[static_cast<size_t>(advice.kind)]},
                    {"plans", plans_of(advice)},
                    {"nearest", advice.nearest ? to_value(*advice.nearest) : Value()},
                    {"not_enough", list_of(advice.not_enough)},
                    {"otherwise", list_of(advice.otherwise)},
                    {"costs", list_of(advice.costs)},
                    {"given", to_answer(advice.given)}};
}

}  // namespace willfit
