#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "models/parameter_names.h"
#include "scripts/python/heap.h"
#include "scripts/python/options.h"
#include "scripts/shell/shell.h"

namespace willfit::python {

// How a script is started.
struct Start {
  std::vector<Word> arguments;  // sys.argv
  Settings& settings;           // the files, the command and --set
  bool is_launched = false;
  std::function<Seat()> seat;
  // What a framework knows of the objects that its functions return. `path` is the dotted name below the call.
  std::function<std::optional<Value>(const Object& call, const std::string& path)> attribute = nullptr;
};

// Follows a script with values that are known or unknown, and records what it asks of libraries. Nothing is run.
class Interpreter {
 public:
  Interpreter(Surroundings& surroundings, Start start);

  void run_script(const Syntax& tree);
  // Runs a module, and calls one of its functions without arguments. Nothing if it has none of that name.
  std::optional<Datum> run_function(const Syntax& tree, const std::string& module, const std::string& name);
  // For a fragment: calls each function that nothing called, with arguments that cannot be known.
  void run_uncalled();

  const std::vector<Object*>& calls() const { return heap_.calls; }
  const Object& environment() const { return *environment_; }
  const Object& globals() const { return *globals_; }
  const Options& options() const { return options_; }
  const std::vector<Launch>& launches() const { return shell_.launches(); }

 private:
  enum class Flow : uint8_t { next, broke, continued, returned, stopped };

  struct Frame {
    Object* scope = nullptr;
    const Object* function = nullptr;
    Datum self;
    std::optional<Datum> result;
    std::vector<std::string> outer_names;  // global and nonlocal
    bool may_have_left_loop = false;
  };

  // statements.cpp
  Flow run(const Syntax& statement);
  Flow run_block(const Syntax& parent, std::string_view role);
  Flow run_if(const Syntax& statement);
  Flow run_try(const Syntax& statement);
  Flow run_match(const Datum& subject, std::span<const Syntax* const> cases);
  Flow run_loop(const Syntax& target, const Datum& iterable, const std::function<Flow()>& body);
  Flow fork(const std::function<Flow()>& first, const std::function<Flow()>& second);
  void run_simple(const Syntax& statement);

  // names.cpp
  Datum look_up(const std::string& name);
  void bind(const std::string& name, const Datum& value, const Syntax* written = nullptr);
  void assign(const Syntax& target, const Datum& value, const Syntax* written);
  void remove(const Syntax& target);
  Datum attribute_of(const Datum& owner, const std::string& name);
  void set_attribute(const Datum& owner, const Field& field);
  Datum item_of(const Datum& whole, const Datum& key);
  void set_item(const Datum& whole, const Datum& key, const Datum& value, const Syntax* written);
  Datum library_name(const std::string& name, Object* parent = nullptr);

  // imports.cpp
  void run_import(const Syntax& statement);
  void import_from(const Syntax& statement);
  Datum module_named(const std::string& name, const Syntax& importer);
  Object& run_module(const Syntax& tree, const std::string& name);

  // expressions.cpp
  Datum evaluate(const Syntax& node);
  Datum evaluate_sequence(const Syntax& node);
  Datum evaluate_dict(const Syntax& node);
  Datum evaluate_text(const Syntax& node);
  Datum evaluate_choice(const Syntax& node);
  Datum evaluate_logic(const Syntax& node);
  Datum evaluate_comparison(const Syntax& node);
  Datum evaluate_subscript(const Syntax& node);
  Datum evaluate_comprehension(const Syntax& node);
  void comprehend(const Syntax& node, size_t level, const Datum& result);

  // calls.cpp
  Contents arguments_of(const Syntax& node);
  Datum evaluate_call(const Syntax& node);
  Datum call(const Datum& callee, const Contents& arguments);
  Datum call_function(const Object& function, Contents arguments);
  void bind_parameters(const Object& function, const Contents& arguments, Object& scope);
  Datum define_function(const Syntax& node);
  Datum record(const Object& callee, const Contents& arguments);

  // classes.cpp
  void define_class(const Syntax& node);
  Datum instantiate(Object& type, const Contents& arguments);
  Datum fill_fields(Object& type, Object& instance, const Contents& arguments);
  std::optional<Datum> member_of(const Object& type, const std::string& name, const Datum& self,
                                 bool skips_own = false);
  Datum call_above(const Object& above, const std::string& name, const Contents& arguments);
  Datum parse_into(const Datum& type);

  // library.cpp
  Datum call_library(Object& callee, const Contents& arguments);
  std::optional<Datum> call_reflection(std::string_view name, const Contents& arguments);
  Datum reach_attribute(std::string_view name, const Contents& arguments);
  std::optional<Datum> call_parser(Object& callee, const Contents& arguments);
  std::optional<Datum> call_files(std::string_view name, const Contents& arguments);
  std::optional<Datum> ask_cards(const Object& callee, const Contents& arguments);
  void load_variable(const Datum& name);

  // model_parts.cpp
  bool freezes_in(const Syntax& loop);
  const ParameterNames* parameters_behind(const Object& load);
  Datum model_part(Object& load, const std::string& path);
  Datum with_layers_listed(const Datum& attribute);
  std::optional<Datum> call_model_part(const Object& callee, const Contents& arguments);
  std::optional<Datum> call_on_layers(const Object& layers, const std::string& method, const Contents& arguments);

  // magics.cpp
  void run_magic(std::string_view method, const Contents& arguments);
  void run_shell(const std::string& code, const Syntax& holder);
  std::string interpolate(const std::string& line);

  Surroundings& surroundings_;
  Start start_;
  Heap heap_;
  Options options_;
  Shell shell_;
  Object* environment_;
  Object* globals_ = nullptr;
  Frame* frame_ = nullptr;
  std::map<std::string, Object*> modules_;
  std::vector<const Syntax*> running_;  // the definitions on the stack
  std::set<const Syntax*> called_;
  std::map<std::string, std::optional<ParameterNames>> models_;
  std::map<const Syntax*, bool> freezing_loops_;
  bool freezes_ = false;  // a loop that is running sets requires_grad
  int depth_ = 0;
  int forks_ = 0;
  bool exits_ = false;
  bool imports_unsloth_ = false;
};

// The class of a library that a script's class derives from, or null.
const Object* library_base(const Object& type);

// Of statements and expressions together, so that the C++ stack is bounded.
inline constexpr int deepest_evaluation = 300;

}  // namespace willfit::python
