// Where each changed setting goes: into which file or word of the job, and in which form. Python, which has the
// syntax, then makes the text (python/willfit/edits).
//
// `place` gives {"main", "launch", "edits", "pointers", "left_over"}:
//   main       the file that stands for the job, or null
//   launch     the command as one line, which edits address as the file "the command"
//   pointers   edits that make the job name another file in place of `names`. Python fills in the path
//   left_over  the user's own --set that has no place in the job
//
// An edit has a `kind`, a `file`, and the `setting` and `value` that it is for. Spans count bytes.
//   key         of a document, at `path`. Null removes it
//   create      a new document with `content`
//   words       of a shell line, from `begin` to `end`: `lead`, then `words` in quotes. Nothing at all removes them
//   flag        the same, added at `begin`. It `overrides` a flag that has no span, and `end` may then be 0
//   export      a variable `name`, for the command at `begin`
//   expression  of Python, from `begin` to `end` of a file or of its `cell`
//   keyword     of the call there: `name` gets `content`, in which the key "()" names a class to call
//   environ     a variable `name`, at the top of a Python file
//   variable    one that no file of the job can hold
//   manual      a change that the user must make
#pragma once

#include "frameworks/gathering.h"
#include "frameworks/moves.h"

namespace willfit {

class Editor {
 public:
  Editor(const Request& request, Sources& sources, const Moves& moves, const Reading& reading);

  // Leaves out what the job says already.
  Value::Map without_present(const Value::Map& changes) const;
  Value place(const Value::Map& changes) const;
  // Whether the job's files or its command can hold them all.
  bool can_save(const Value::Map& changes) const;
  // One for each change, and more for a new file.
  size_t size_of(const Value::Map& changes) const;

 private:
  using Edits = std::vector<Value::Map>;

  Edits edits_of(const Value::Map& changes) const;
  Value::Map edit_of(const Value::Entry& change, const Value::Map& all) const;
  std::optional<Value::Map> in_side_file(const Value::Entry& change, const Value::Map& all) const;
  Value::Map as_variable(const Value::Entry& change) const;
  Value::Map new_side_file(const std::string& prefix, const Value::Map& all) const;
  Value::List pointers(const Value::Map& changes) const;
  std::string pointer_to(const std::string& prefix) const;
  std::string side_file(const std::string& prefix) const;
  std::string main_file(const Edits& edits) const;
  bool is_document(const std::string& where) const;
  const Settings::Setting* written(const std::string& key) const;

  Request request_;
  int64_t ranks_;
  FlagStyle style_;
  Gathered job_;  // without --set
  Settings read_;
  std::string document_;  // the job's own YAML, JSON or TOML
  std::string manifest_;  // of a cluster: only the values of its flags are edited
  bool is_contained_ = false;
  std::string launch_;
  std::vector<Word> words_;  // up to the subcommand
  std::optional<Word> subcommand_;
};

// The file of a place such as "job.yaml:12" or "train.ipynb:cell 3:2".
std::string file_of(const std::string& where);
// Dotted keys as nested mappings.
Value nested(const Value::Map& flat);

// Each is nothing where that is not the place for the change. `whole` is the value of the key's first part.
std::optional<Value::Map> edit_flag(const std::vector<Word>& words, const std::string& name, const Value& whole,
                                    FlagStyle style);
std::optional<Value::Map> add_flag(const std::vector<Word>& words, const std::string& name, const Value& whole,
                                   FlagStyle style);
std::optional<Value::Map> add_launcher_flag(const std::vector<Word>& words, const std::string& name,
                                            const Value& value);
std::optional<Value::Map> add_keyword(const Gathered& job, const Value::Entry& change, const Value::Map& all);

// Cuts the words short before the one that reads name:value, if there is one.
std::optional<Word> take_subcommand(std::vector<Word>& words, std::string_view name);
Value::Map edit_subcommand(const std::vector<Word>& words, const std::optional<Word>& written,
                           const Value::Entry& change);

// The start of an edit of that kind, at that place.
Value::Map edit_at(std::string_view kind, const std::string& where, Span span = {});

}  // namespace willfit
