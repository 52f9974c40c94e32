#include "models/module.h"

#include <utility>

#include "tensor/fusion.h"
#include "tensor/ops.h"

namespace willfit {
namespace {

void visit_slots(Module& parent, std::string& path, const std::function<void(std::string_view, Slot&)>& visit) {
  const size_t length = path.size();
  for (Module::Child& child : parent.children) {
    if (length > 0 && !child.name.empty()) path += '.';
    path += child.name;
    visit_slots(*child.slot, path, visit);
    visit(path, child.slot);
    path.resize(length);
  }
}

void collect_parameters(Module& parent, std::vector<Parameter*>& found) {
  for (Parameter& parameter : parent.parameters) {
    if (parameter.kind != Parameter::Kind::tied) found.push_back(&parameter);
  }
  for (const Module::Child& child : parent.children) collect_parameters(*child.slot, found);
}

}  // namespace

void Module::load() {
  for (const Parameter& parameter : parameters) {
    if (parameter.kind != Parameter::Kind::tied) parameter.tensor.move_to(parameter.tensor.runtime().context());
  }
}

Slot& Module::add_child(std::string name, Slot child) {
  children.push_back({std::move(name), std::move(child)});
  return children.back().slot;
}

const Tensor& Module::add_parameter(Runtime& runtime, std::string_view name, const Layout& layout,
                                    Parameter::Kind kind) {
  parameters.push_back({.name = name,
                        .tensor = runtime.meta(layout, {.part = Part::weights}),
                        .kind = kind,
                        .count = kind == Parameter::Kind::buffer ? 0 : layout.elements});
  const Parameter& parameter = parameters.back();
  parameter.tensor->is_weight = true;
  parameter.tensor->requires_grad = parameter.can_train();
  return parameter.tensor;
}

Tensor Module::call_with_hooks(const Tensor& x, Pass& pass) {
  Runtime& runtime = x.runtime();
  // Dynamo traces no hook of a sharded model, so each is a graph break.
  const bool compiles = runtime.scope.fuses;
  const CompiledGraph eager(runtime, false);
  hand_over(x);
  if (hooks->before_forward && !runtime.stopped) hooks->before_forward(x);
  Tensor y;
  {
    const Tensor input = hooks->after_backward ? on_backward(x, hooks->after_backward) : x;
    y = compiled(compiles, runtime, [&] { return forward(input, pass); });
  }
  if (hooks->after_forward && !runtime.stopped) hooks->after_forward();
  return hooks->before_backward ? on_backward(y, hooks->before_backward) : y;
}

Tensor ModuleList::forward(const Tensor& x, Pass& pass) {
  Tensor y = x;
  for (const Child& child : children) y = (*child.slot)(y, pass);
  return y;
}

void for_each_slot(Module& root, const std::function<void(std::string_view, Slot&)>& visit) {
  std::string path;
  visit_slots(root, path, visit);
}

std::vector<Parameter*> parameters_of(Module& root) {
  std::vector<Parameter*> found;
  collect_parameters(root, found);
  return found;
}

void name_in_trace(Module& root, Trace* trace, std::string_view prefix) {
  if (!trace) return;
  for_each_slot(root, [&](std::string_view path, Slot& slot) {
    if (slot->trace_name != 0) return;
    const std::string module = std::string(prefix).append(path);
    slot->trace_name = trace->add_name(module);
    for (const Parameter& parameter : slot->parameters) {
      if (parameter.kind == Parameter::Kind::tied) continue;
      const std::string name = std::string(module).append(parameter.name.empty() ? "" : ".").append(parameter.name);
      parameter.tensor.relabel({.owner = trace->add_name(name), .part = Part::weights});
    }
  });
}

void place_on_card(Module& root, Runtime& runtime) {
  root.load();
  for_each_slot(root, [&](std::string_view, Slot& slot) {
    const Scoped owner(runtime.scope.owner, slot->trace_name);
    slot->load();
  });
}

}  // namespace willfit
