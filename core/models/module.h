#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "models/pass.h"
#include "tensor/runtime.h"

namespace willfit {

struct Parameter {
  enum class Kind : uint8_t {
    matrix,
    embedding,
    vector,  // a norm's weight or a bias: the optimizer's second group
    packed,  // quantised
    buffer,
    tied,  // another name for a parameter that is listed elsewhere
  };

  std::string_view name;
  Tensor tensor;
  Kind kind = Kind::matrix;
  int64_t count = 0;  // of weights, however they are stored

  // Sharding leaves buffers alone, and meets a tied parameter under its own name.
  bool can_shard() const { return kind != Kind::buffer && kind != Kind::tied; }
  bool can_train() const { return kind == Kind::matrix || kind == Kind::embedding || kind == Kind::vector; }
};

// Called around a module, as sharding needs. The forward ones also run in a recomputation, until that stops.
struct ModuleHooks {
  std::function<void(const Tensor& input)> before_forward;
  std::function<void()> after_forward;
  std::function<void()> before_backward;
  std::function<void()> after_backward;  // only if the module's input needs a gradient, as in PyTorch
};

class Module;
// Where a module sits in its parent. A method changes a model by putting other modules into slots.
using Slot = std::unique_ptr<Module>;

// `torch.nn.Module`, with transformers' names.
class Module {
 public:
  struct Child {
    std::string name;  // empty for a module under a wrapper that does not show in names
    Slot slot;
  };

  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  Tensor operator()(const Tensor& x, Pass& pass) {
    Runtime& runtime = x.runtime();
    const Scoped owner(runtime.scope.owner, trace_name);
    return hooks ? call_with_hooks(x, pass) : forward(x, pass);
  }

  // Puts the module's own parameters on the card. Those already there stay.
  virtual void load();

  std::list<Child> children;
  std::list<Parameter> parameters;
  std::unique_ptr<ModuleHooks> hooks;
  int32_t trace_name = 0;

 protected:
  virtual Tensor forward(const Tensor& x, Pass& pass) = 0;

  Slot& add_child(std::string name, Slot child);
  // The parameter starts without memory, and is trained if it can be. Keep the reference: a method may swap it.
  const Tensor& add_parameter(Runtime& runtime, std::string_view name, const Layout& layout, Parameter::Kind kind);
  static inline const Tensor absent;  // for a parameter that the module does without

 private:
  Tensor call_with_hooks(const Tensor& x, Pass& pass);
};

// `torch.nn.ModuleList`. Its children are numbered, and calling it runs them in turn.
class ModuleList : public Module {
 public:
  Slot& append(Slot child) { return add_child(std::to_string(children.size()), std::move(child)); }

 protected:
  Tensor forward(const Tensor& x, Pass& pass) override;
};

// Visits every slot below a module with its dotted path, children before their parent. It may refill the slot.
void for_each_slot(Module& root, const std::function<void(std::string_view path, Slot& slot)>& visit);

// In the order of `named_parameters`, with buffers and without tied names.
std::vector<Parameter*> parameters_of(Module& root);

// Names the modules and parameters that have no name yet. `trace` may be null.
void name_in_trace(Module& root, Trace* trace, std::string_view prefix);

// `model.to("cuda")`.
void place_on_card(Module& root, Runtime& runtime);

}  // namespace willfit
