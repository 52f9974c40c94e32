#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "scripts/shell/launch_line.h"
#include "scripts/surroundings.h"

namespace willfit {

// Follows a shell script without running it, and collects the commands that may start a job.
class Shell {
 public:
  explicit Shell(Surroundings& surroundings)
      : surroundings_(surroundings), state_{.allocation = surroundings.allocation} {}

  // `arguments` start with $0.
  void run_script(const Syntax& tree, const std::vector<Word>& arguments, bool is_certain = true);
  // A script that `launch` starts, whose words are its arguments from $0.
  void run_launched(const Syntax& tree, const Launch& launch);
  // One command, whose words stand as they are.
  void run_line(Launch launch);
  void export_variable(const std::string& name, const Word& value);
  const std::vector<Launch>& launches() const { return launches_; }

 private:
  using Status = std::optional<bool>;  // whether a command succeeds, if that can be known
  using Words = std::vector<Word>;     // with the marks of shell_text.h
  enum class Flow : uint8_t { next, continued, broke, returned, exited };

  struct Variable {
    Words items;
    bool is_exported = false;
  };
  struct State {
    std::map<std::string, Variable> variables;
    std::map<std::string, const Syntax*> functions;
    Words arguments;
    std::string folder = ".";
    Flow flow = Flow::next;
    Allocation allocation;
  };
  // What a redirected statement gives its command.
  struct Redirection {
    Words words;  // those that stand behind a redirection
    const Syntax* here_document = nullptr;
    std::optional<std::string> input;
    std::optional<std::string> output;
    bool appends = false;
  };

  // shell.cpp
  Status run(const Syntax& node);
  Status run_all(std::span<const Syntax> nodes);
  Status run_list(const Syntax& node);
  Status run_if(std::span<const Syntax> nodes);
  Status run_case(const std::optional<std::string>& subject, std::span<const Syntax> nodes);
  Status run_for(const Syntax& node);
  Status run_while(const Syntax& node);
  bool ends_loop();
  Status branch(Status condition, const std::function<Status()>& taken, const std::function<Status()>& otherwise);

  // commands.cpp
  Status run_command(const Syntax& node);
  Status run_words(Launch launch, const Syntax& node, const Redirection& redirection);
  void add_launch(Launch launch, const Syntax& node, const Redirection& redirection);
  Status run_function(const Syntax& body, Words arguments);
  std::optional<Status> run_builtin(const Launch& launch, const Syntax& node);
  Status run_other_script(const Launch& launch, const Syntax& node);
  void enter(const Syntax& tree, const Launch& launch);
  bool continues_launch(const Words& words);

  // scheduler.cpp
  void read_directives(const Syntax& tree, const ToolOptions& submitted);
  int64_t count_cards() const;
  std::optional<int64_t> scheduled(const std::string& name) const;

  // assignments.cpp
  Status run_redirected(const Syntax& node);
  void redirect(const Syntax& node, Redirection& redirection);
  void declare(const Syntax& node);
  void assign(const Syntax& node);

  // outputs.cpp
  std::optional<std::string> output_of(const Words& words, const Redirection& redirection);
  std::string substitute(const Syntax& node);

  // expansion.cpp
  Words expand(const Syntax& node);
  std::string expand_joined(std::span<const Syntax> nodes);
  void expand_into(const Syntax& node, bool is_quoted, Words& words, bool& is_open);
  Words value_of(const Syntax& expansion);
  Words parameter(const Syntax& node);
  Words with_default(const Syntax& name, const std::string& operation, std::span<const Syntax> rest);
  Words edited(const Syntax& variable, const std::string& operation, std::span<const Syntax> rest);
  Words look_up(const Syntax& name);
  Words look_up(const std::string& name);

  // conditions.cpp
  std::optional<int64_t> calculate(const Syntax& node);
  std::optional<int64_t> calculate_binary(const Syntax& node);
  std::optional<int64_t> calculate_unary(const Syntax& node);
  Status test(const Syntax& node);
  Status test_binary(std::span<const Syntax> parts);
  void set_number(const std::string& name, std::optional<int64_t> number, const Syntax& node);

  Surroundings& surroundings_;
  State state_;
  std::map<std::string, Variable> shadowed_;  // by the running function's `local`
  Redirection pending_;
  std::vector<Launch> launches_;
  const Syntax* last_launch_ = nullptr;  // while it is the latest command
  std::optional<std::string> output_;    // of the latest command
  int depth_ = 0;
  int forks_ = 0;
};

// Of statements and expansions together, so that the C++ stack is bounded.
inline constexpr int deepest_shell = 200;

}  // namespace willfit
