#include "plan/edits.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "clusters/workload.h"
#include "frameworks/frameworks.h"
#include "frameworks/lm_eval.h"
#include "plan/trials.h"
#include "scripts/shell/shell_text.h"

namespace willfit {
namespace {

constexpr const char* the_command = "the command";
constexpr std::array side_prefixes{"deepspeed", "accelerate", "fsdp_config"};
// In a script, these may stand for a whole call, such as `model.gradient_checkpointing_enable()`.
constexpr std::string_view may_be_calls =
    "get_peft_model gradient_checkpointing_enable prepare_model_for_kbit_training use_gradient_checkpointing "
    "use_liger_kernel";

bool is_below(const std::string& key, const std::string& above) { return key.starts_with(above + "."); }
std::string top_of(const std::string& key) { return key.substr(0, key.find('.')); }
bool is_python(const std::string& file) { return language_of(file).value_or(Language::shell) != Language::shell; }

std::string spelling(const Value& value) {
  const auto* string = value.get<std::string>();
  return lower(string ? *string : spell(value));
}

Value::Map key_edit(const std::string& file, const std::string& key) {
  const std::vector<std::string> path = split(key, ".");
  return joined(edit_at("key", file), {{"path", Value::List(path.begin(), path.end())}});
}

// All that the job and the changes say at and below a key, from that key on.
Value::Map merged_below(const Settings& settings, const std::string& key, const Value::Map& changes) {
  Value::Map all;
  for (const Settings::Setting& setting : settings.below(key)) all.push_back({setting.name, setting.value});
  all = joined(all, changes);
  std::erase_if(all, [&](const Value::Entry& entry) { return !is_below(entry.key, key) || entry.value.is_null(); });
  for (Value::Entry& entry : all) entry.key.erase(0, key.size() + 1);
  return all;
}

// A stock config's values are all text.
Value typed(const Value& value) {
  const std::string word = spelling(value);
  const auto number = value.get<std::string>() ? parse_number(word) : std::nullopt;
  if (has_word("true false", word)) return word == "true";
  return number && *number == static_cast<double>(static_cast<int64_t>(*number)) ? Value(static_cast<int64_t>(*number))
                                                                                 : value;
}

}  // namespace

std::string file_of(const std::string& where) {
  const size_t colon = std::min(where.rfind(":cell "), where.rfind(':'));
  const bool has_line = colon != std::string::npos && parse_number(where.substr(where.rfind(':') + 1));
  return has_line ? where.substr(0, colon) : where;
}

Value::Map edit_at(std::string_view kind, const std::string& where, Span span) {
  Value::Map edit{{"kind", kind}, {"file", file_of(where)}, {"begin", span.begin}, {"end", span.end}};
  if (const size_t cell = where.rfind(":cell "); cell != std::string::npos) {
    edit.push_back(
        {"cell", static_cast<int64_t>(parse_number(split(where.substr(cell + 6), ":").front()).value_or(0))});
  }
  return edit;
}

Value nested(const Value::Map& flat) {
  Value::Map result;
  for (const Value::Entry& entry : flat) {
    const std::string top = top_of(entry.key);
    if (std::ranges::count(result, top, &Value::Entry::key) > 0) continue;
    result.push_back({top, top == entry.key ? entry.value : nested(merged_below({}, top, flat))});
  }
  return result;
}

Editor::Editor(const Request& request, Sources& sources, const Moves& moves, const Reading& reading)
    : request_(request), ranks_(reading.job.parallelism.ranks), style_(moves.flags), read_(moves.settings) {
  Request bare = request;
  bare.set.clear();
  JobFiles files(sources);
  Surroundings surroundings(bare, sources, files);
  job_ = gather_job(surroundings);
  is_contained_ = static_cast<bool>(surroundings.allocation.image);
  for (const std::string& path : request.files) {
    const auto document = language_of(path) ? std::nullopt : sources.document(path);
    if (document && is_workload(document->content)) manifest_ = document->name;
    if (document && is_unit(document->content)) is_contained_ = true;
  }
  for (const Settings::Setting& setting : job_.settings.all()) {
    const bool is_side = std::ranges::count(side_prefixes, top_of(setting.name)) > 0;
    if (!is_side && is_document(setting.where)) document_ = file_of(setting.where);
  }
  for (const std::string& word : request.command) {
    const int64_t begin = std::ssize(launch_) + (launch_.empty() ? 0 : 1);
    launch_ += (launch_.empty() ? "" : " ") + shell_word(word);
    words_.push_back({word, {.where = the_command, .span = {begin, std::ssize(launch_)}}});
  }
  if (!job_.command.in_script.empty()) words_ = job_.command.in_script;
  if (!style_.subcommand.empty()) subcommand_ = take_subcommand(words_, style_.subcommand);
}

// A manifest's keys are not the job's.
bool Editor::is_document(const std::string& where) const {
  const std::string file = file_of(where);
  if (file == manifest_) return false;
  return file != where ? !language_of(file) : lower(file).ends_with(".toml");  // TOML's keys have no lines
}

// A file that the job only refers to is known once the reader has included it.
const Settings::Setting* Editor::written(const std::string& key) const {
  if (const Settings::Setting* setting = job_.settings.peek(key)) return setting;
  const bool is_side = key != top_of(key) && std::ranges::count(side_prefixes, top_of(key)) > 0;
  return is_side ? read_.peek(key) : nullptr;
}

Value::Map Editor::without_present(const Value::Map& changes) const {
  Value::Map kept = changes;
  std::erase_if(kept, [&](const Value::Entry& change) {
    for (const Value::Entry& own : request_.set) {
      if (own.key == change.key) return spelling(own.value) == spelling(change.value);
    }
    if (change.value.is_null())
      return job_.settings.named(change.key).where.empty() && read_.named(change.key).where.empty();
    const Settings::Setting* setting = written(change.key);
    return setting && setting->known && spelling(setting->value) == spelling(change.value);
  });
  return kept;
}

std::string Editor::side_file(const std::string& prefix) const {
  for (const Settings* settings : {&job_.settings, &read_}) {
    for (const Settings::Setting& setting : settings->below(prefix)) {
      // A stock config has the place of the setting that names it.
      const bool is_stock = setting.where == read_.named(pointer_to(prefix)).where && read_.has(pointer_to(prefix));
      if (is_document(setting.where) && file_of(setting.where) != document_ && !is_stock) return file_of(setting.where);
    }
  }
  return {};
}

std::string Editor::pointer_to(const std::string& prefix) const {
  if (prefix == "accelerate") return read_.has("accelerate_config") ? "accelerate_config" : "accelerate.config_file";
  const std::string by_accelerate = "accelerate.deepspeed_config.deepspeed_config_file";
  return prefix == "deepspeed" && !read_.has(prefix) && read_.has(by_accelerate) ? by_accelerate : prefix;
}

// For a job that has no such file, or names a stock one that is not here.
Value::Map Editor::new_side_file(const std::string& prefix, const Value::Map& all) const {
  Value::Map content;
  if (prefix == "deepspeed") {
    for (const char* key : {"train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps",
                            "gradient_clipping", "bf16.enabled", "fp16.enabled"}) {
      content.push_back({key, "auto"});
    }
  } else if (prefix == "accelerate") {
    content = {{"compute_environment", "LOCAL_MACHINE"}, {"num_processes", ranks_}};
  }
  for (const Value::Entry& entry : merged_below(read_, prefix, all)) {
    if (entry.key != "config_file") content = joined(content, {{entry.key, typed(entry.value)}});
  }
  const std::string usual = prefix + (prefix == "accelerate" ? ".yaml" : ".json");
  const Settings::Setting* pointer = read_.peek(pointer_to(prefix));
  const auto* stock = pointer ? pointer->value.get<std::string>() : nullptr;
  const bool has_ending = stock && file_name(*stock).find('.') != std::string::npos;
  return joined(edit_at("create", has_ending ? file_name(*stock) : usual), {{"content", nested(content)}});
}

std::optional<Value::Map> Editor::in_side_file(const Value::Entry& change, const Value::Map& all) const {
  const std::string prefix = top_of(change.key);
  if (prefix == change.key || std::ranges::count(side_prefixes, prefix) == 0) return std::nullopt;
  const std::string flag = change.key.substr(change.key.rfind('.') + 1);
  const bool is_launchers = prefix == "accelerate" && job_.command.launcher == "accelerate";
  const bool is_pointer = change.key == "accelerate.config_file";
  if (is_pointer || std::ranges::count(job_.command.launcher_flags, change.key, &Value::Entry::key) > 0) {
    if (auto edit = edit_flag(words_, flag, change.value, {.takes_lists = false})) return edit;
  }
  if (is_pointer)
    return is_launchers ? add_launcher_flag(words_, flag, change.value)
                        : add_flag(words_, "accelerate_config", change.value, {});
  if (const std::string file = side_file(prefix); !file.empty())
    return key_edit(file, change.key.substr(prefix.size() + 1));
  const bool is_inline = !job_.settings.below(prefix).empty();
  if (read_.has(pointer_to(prefix)) || (prefix == "deepspeed" && !is_inline)) return new_side_file(prefix, all);
  if (prefix != "accelerate") return std::nullopt;
  return is_launchers ? add_launcher_flag(words_, flag, change.value) : edit_at("manual", "");
}

Value::Map Editor::as_variable(const Value::Entry& change) const {
  const std::string name = change.key.substr(4);
  const Value::Map named{{"name", name}};
  const auto in_line =
      std::ranges::find_if(words_, [&](const Word& word) { return word.text.starts_with(name + "="); });
  if (in_line != words_.end() && in_line->provenance.span.end > 0) {
    return joined(edit_at("export", in_line->provenance.where, in_line->provenance.span), named);
  }
  if (is_contained_) return edit_at("manual", "");  // a variable from outside would not reach the job
  const auto program = std::ranges::find_if(words_, [](const Word& word) {
    return word.provenance.span.end > 0 && word.text.find('=') == std::string::npos;
  });
  const std::string& script = job_.calls.job.where.empty() ? job_.calls.load.where : job_.calls.job.where;
  const bool in_shell = program != words_.end() && program->provenance.where != the_command;
  if (!in_shell && is_python(file_of(script))) return joined(edit_at("environ", file_of(script)), named);
  if (program == words_.end()) return joined(edit_at("variable", ""), named);
  const int64_t begin = program->provenance.span.begin;
  return joined(edit_at("export", program->provenance.where, {begin, begin}), named);
}

Value::Map Editor::edit_of(const Value::Entry& change, const Value::Map& all) const {
  const Settings::Setting* setting = job_.settings.peek(change.key);
  const bool in_python = setting && is_python(file_of(setting->where));
  if (in_python && setting->span.end > 0) {
    const bool is_call = setting->origin == Provenance::Origin::expression && has_word(may_be_calls, change.key);
    return edit_at(is_call ? "manual" : "expression", setting->where, setting->span);
  }
  if (is_below(change.key, "env")) return as_variable(change);
  if (change.key == style_.subcommand) return edit_subcommand(words_, subcommand_, change);
  if (is_lm_eval(job_.command)) {
    const Value::Entry flag = changed_model_args(job_.command, all);
    const auto edit = edit_flag(words_, flag.key, flag.value, {});
    return edit && change.key == top_of(change.key) ? *edit : edit_at("manual", "");
  }
  if (auto edit = in_side_file(change, all)) return *edit;
  if (setting && is_document(setting->where)) return key_edit(file_of(setting->where), setting->name);

  // A flag holds a mapping as JSON, unless the job writes its keys with dots.
  if (auto edit = edit_flag(words_, change.key, change.value, style_)) return *edit;
  const std::string top = top_of(change.key);
  const Value whole = top == change.key ? change.value : nested(merged_below(job_.settings, top, all));
  if (auto edit = edit_flag(words_, top, whole, style_)) return *edit;
  if (auto edit = add_keyword(job_, change, all)) return *edit;
  if (!document_.empty()) return key_edit(document_, change.key);
  const bool takes_flags = job_.command.entry.empty() || !job_.command.flags.empty();
  auto edit = style_.has_dotted_overrides || style_.has_dotted_flags
                  ? add_flag(words_, change.key, change.value, style_)
                  : add_flag(words_, top, whole, style_);
  return edit && takes_flags ? *edit : edit_at("manual", "");
}

Editor::Edits Editor::edits_of(const Value::Map& changes) const {
  Edits edits;
  Value::Map ordered = changes;
  std::ranges::stable_sort(ordered, {}, [&](const Value::Entry& change) { return change.key == style_.subcommand; });
  for (const Value::Entry& change : ordered) {
    // Unsloth's scripts pass this keyword to two calls.
    const std::string twin = "from_pretrained." + change.key;
    std::vector<std::string> keys;
    if (job_.settings.peek(twin)) keys.push_back(twin);
    if (keys.empty() || job_.settings.peek(change.key)) keys.push_back(change.key);
    for (const std::string& key : keys) {
      edits.push_back(
          joined(edit_of({key, change.value}, changes), {{"setting", change.key}, {"value", change.value}}));
    }
  }
  return edits;
}

bool Editor::can_save(const Value::Map& changes) const {
  return std::ranges::none_of(edits_of(changes), [](const Value::Map& edit) {
    return has_word("manual variable", spelling(*Value(edit).find("kind")));
  });
}

size_t Editor::size_of(const Value::Map& changes) const {
  constexpr size_t new_file = 3;
  const auto creates = [](const Value::Map& edit) { return spelling(*Value(edit).find("kind")) == "create"; };
  return changes.size() + (std::ranges::any_of(edits_of(changes), creates) ? new_file : 0);
}

Value::List Editor::pointers(const Value::Map& changes) const {
  Value::List found;
  for (const std::string prefix : side_prefixes) {
    std::string file = side_file(prefix);
    if (file.empty()) file = *Value(new_side_file(prefix, changes)).find("file")->get<std::string>();
    const std::string key = pointer_to(prefix);
    const Settings::Setting* old = read_.peek(key);
    found.emplace_back(
        joined(edit_of({key, file}, {}), {{"names", file}, {"was", old ? old->value : Value()}, {"setting", key}}));
  }
  const std::string script = file_of(job_.calls.job.where);
  for (const std::string& file : {document_, script}) {
    for (const Word& word : words_) {
      const size_t start = word.text.starts_with('-') ? word.text.find('=') + 1 : 0;
      if (file.empty() || file_name(word.text.substr(start)) != file_name(file) ||
          word.provenance.span.end <= word.provenance.span.begin)
        continue;
      found.emplace_back(
          joined(edit_at("words", word.provenance.where, word.provenance.span),
                 {{"lead", word.text.substr(0, start)}, {"names", file}, {"was", word.text.substr(start)}}));
    }
  }
  return found;
}

std::string Editor::main_file(const Edits& edits) const {
  if (!words_.empty() && words_.back().provenance.where != the_command) {
    for (const std::string& file : request_.files) {
      if (language_of(file) == Language::shell) return file;
    }
    return file_of(words_.back().provenance.where);
  }
  std::string script = file_of(job_.calls.job.where.empty() ? job_.calls.load.where : job_.calls.job.where);
  const bool edits_script = std::ranges::any_of(
      edits, [&](const Value::Map& edit) { return *Value(edit).find("file")->get<std::string>() == script; });
  const bool is_given = std::ranges::count(request_.files, script) > 0;
  if (!script.empty() && (is_given || (edits_script && document_.empty()))) return script;
  return document_;
}

Value Editor::place(const Value::Map& changes) const {
  // The user's own --set is part of the job that was planned, so it is saved too where the job has that setting.
  Value::Map saved;
  Value::Map left_over;
  for (const Value::Entry& own : request_.set) {
    if (std::ranges::count(changes, own.key, &Value::Entry::key) > 0) continue;
    const Settings::Setting* setting = job_.settings.peek(own.key);
    (setting && !setting->where.empty() && can_save({own}) ? saved : left_over).push_back(own);
  }
  const Value::Map all = joined(saved, changes);
  const Edits edits = edits_of(all);
  const std::string main = main_file(edits);
  return Value::Map{{"main", main.empty() ? Value() : Value(main)},
                    {"launch", launch_},
                    {"edits", Value::List(edits.begin(), edits.end())},
                    {"pointers", pointers(all)},
                    {"left_over", left_over}};
}

}  // namespace willfit
