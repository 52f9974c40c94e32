#include "scripts/nemo_keywords.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "base/error.h"
#include "base/text.h"
#include "clusters/sizes.h"
#include "scripts/python/interpreter.h"

namespace willfit {
namespace {

using Call = python::Object;
using Kind = python::Object::Kind;
using python::Datum;
using python::Field;

// The keys that hold an object of NeMo's, and not a value.
constexpr std::string_view objects =
    "data data.tokenizer model model.config model.optim model.optim.config model.tokenizer optim optim.config "
    "tokenizer trainer trainer.plugins trainer.strategy trainer.strategy.ddp peft model_transform";
constexpr std::string_view left_out = "log resume trainer.callbacks trainer.logger optim.lr_scheduler";

struct Positions {
  std::string_view key;
  std::string_view keywords;
};

constexpr std::array positions{
    Positions{"", "model data trainer log resume optim"},
    Positions{"model", "config optim tokenizer"},
    Positions{"data", "paths seq_length tokenizer micro_batch_size global_batch_size"},
    Positions{"optim", "config"},
    Positions{"model.optim", "config"},
    Positions{"trainer.plugins", "precision"},
};

bool is_wrapper(const Call& call) { return has_word("Config Partial", call.last()) && !call.items.empty(); }

// The library's class or function that a call stands for, also through run.Config and a subclass.
const Call& callee_of(const Call* call) {
  const Call* wrapped = is_wrapper(*call) ? call->items.front().object() : nullptr;
  if (wrapped && wrapped->kind == Kind::type) wrapped = python::library_base(*wrapped);
  return wrapped ? *wrapped : *call;
}

bool is_nemos(const Call& call) { return has_word("nemo nemo_run llm nl", call.package()); }

// A recipe's factories are known by their module.
std::string target_of(const Call& call) {
  const Call& callee = callee_of(&call);
  const bool is_factory = has_word("model trainer pretrain_recipe finetune_recipe", callee.last());
  return is_factory ? text("{}.{}", callee.owner(), callee.last()) : std::string(callee.last());
}

bool is_job(const Call* call) {
  const Call& callee = callee_of(call);
  if (callee.last() == "fit") return call->parent && call->parent->last() == "Trainer" && is_nemos(*call->parent);
  return is_nemos(callee) && has_word("pretrain train finetune pretrain_recipe finetune_recipe", callee.last());
}

std::string place_of(const Call& call) { return call.node ? call.node->where() : std::string(); }

// "trainer.devices" of "pretrain_recipe().trainer.devices".
std::string path_of(const std::string& name) { return name.substr(name.find("().") + 3); }

class Tree {
 public:
  explicit Tree(Keywords& keywords) : keywords_(keywords) {}

  void put_call(const std::string& key, const Call& call) {
    const std::string prefix = key.empty() ? "" : key + ".";
    prefixes_[&call] = prefix;
    keywords_.put(prefix + "_target_", Datum(Value(target_of(call))), call.node);
    if (const Call* type = is_wrapper(call) ? as(Kind::type, call.items.front()) : nullptr) put_class(prefix, *type);
    put_positional(key, prefix, call);
    for (const Field& field : call.fields) put(prefix + field.name, field.value, field.written);
    if (call.is_open) keywords_.put_unknown("", call.node);
    put_assignments(prefix, call);
  }

  void put_assignments(const std::string& prefix, const Call& call) {
    for (const Call* setter : keywords_.calls.all) {
      if (setter->parent != &call || !setter->name.ends_with('=') || setter->fields.empty()) continue;
      const Field& field = setter->fields.front();
      const bool is_deep = setter->name.find("().") != std::string::npos;
      const std::string path = is_deep ? path_of(setter->name.substr(0, setter->name.size() - 1)) : field.name;
      const bool may_not_run = !setter->is_certain && call.is_certain;
      if (may_not_run && has_word(objects, prefix + path)) {
        keywords_.surroundings.assume(
            text("The assignment at {} is made. Only running the script would tell.", place_of(*setter)));
      }
      put(prefix + path, may_not_run && !has_word(objects, prefix + path) ? Datum() : field.value, field.written);
    }
  }

  void put(const std::string& key, const Datum& value, const Syntax* written) {
    const auto holds = [&](const std::string& part) { return key == part || key.starts_with(part + "."); };
    if (std::ranges::any_of(split(left_out, " "), holds)) return;
    const Call* name = as(Kind::name, value);
    if (const Call* call = has_word(objects, key) ? object_in(value) : nullptr) {
      keywords_.settings.remove(key);
      if (const Call* instance = as(Kind::instance, value)) put_class(key + ".", *instance->parent);
      put_call(key, *call);
      if (const Call* instance = as(Kind::instance, value)) put_fields(key + ".", *instance);
    } else if (name && name->parent && prefixes_.contains(name->parent)) {  // as in `recipe.data.seq_length`
      put_reference(key, prefixes_[name->parent] + path_of(name->name), written);
    } else if (name && !name->parent && !value_of(value) && name->name.find('.') != std::string::npos) {
      keywords_.put(key, Datum(Value(name->last())), written);  // F.silu, or AttnBackend.flash
    } else {
      keywords_.put(key, value, written);
    }
  }

 private:
  static const Call* object_in(const Datum& value) {
    const Call* list = as(Kind::list, value);
    return python::call_behind(list && !list->items.empty() ? list->items.front() : value);
  }

  // What a recipe holds is not known until the reader has filled it in.
  void put_reference(const std::string& key, const std::string& other, const Syntax* written) {
    const Settings::Setting* given = keywords_.settings.peek(other);
    if (key == other) return;
    if (!given) {
      keywords_.put(key, Datum(Value(text("${{{}}}", other))), written);
    } else {
      keywords_.put(key, given->known ? Datum(given->value) : Datum(), written);
    }
  }

  void put_fields(const std::string& prefix, const Call& object) {
    for (const Field& field : object.fields) {
      if (!as(Kind::function, field.value) && !field.name.starts_with('_'))
        put(prefix + field.name, field.value, field.written);
    }
  }

  // The defaults of the script's own subclass.
  void put_class(const std::string& prefix, const Call& type) {
    for (const Datum& base : type.items) {
      if (const Call* own = as(Kind::type, base)) put_class(prefix, *own);
    }
    if (type.parent) put_fields(prefix, *type.parent);
  }

  void put_positional(const std::string& key, const std::string& prefix, const Call& call) {
    std::string_view names;
    if (const auto* row = std::ranges::find(positions, key, &Positions::key); row != positions.end())
      names = row->keywords;
    const std::string target = target_of(call);
    if (key.ends_with("tokenizer")) {
      names = target.starts_with("get_") ? "library model_name tokenizer_model" : "model_name";
    }
    if (key == "data" && target == "MockDataModule") names.remove_prefix(names.find(' '));
    if (target.find('.') != std::string::npos) return;  // a factory's are its folder and name
    const std::vector<std::string> keywords = split(names, " ");
    const size_t first = is_wrapper(call) ? 1 : 0;
    const auto written = call.node ? call.node->all("args") : std::vector<const Syntax*>();
    for (size_t i = first; i < call.items.size() && i - first < keywords.size(); ++i) {
      put(prefix + keywords[i - first], call.items[i], i < written.size() ? written[i] : call.node);
    }
  }

  Keywords& keywords_;
  std::map<const Call*, std::string> prefixes_;
};

void allocate(Allocation& allocation, const std::string& keyword, const std::string& value, const std::string& where) {
  if (has_word("nodes num_nodes", keyword)) allocation.nodes = {parse_count(value, where), where};
  if (has_word("gpus_per_node ntasks_per_node nprocs_per_node", keyword)) {
    allocation.gpus = {parse_count(value, where), where};
  }
  if (keyword == "gpus") allocation.card = {value, where};
  if (keyword == "instance_type") allocation.machine = {value, where};
  if (keyword == "mem") allocation.ram = {parse_size(value, MiB, where), where};
  if (keyword == "container_image") allocation.image = {value, where};
}

void put_executor(Keywords& keywords, const Call& executor) {
  python::Contents all = executor;
  for (const Call* setter : keywords.calls.all) {
    if (setter->parent == &executor && setter->name.ends_with('=')) all.put(setter->fields.front());
  }
  for (const Field& field : all.fields) {
    const std::string where = field.written ? field.written->where() : place_of(executor);
    const std::string value = field.value.is_none() ? "" : spelling_of(field.value).value_or("");
    if (field.name == "env_vars") {
      if (const Call* variables = as(Kind::dict, field.value)) keywords.put_all(*variables, {}, "env.");
    }
    if (!value.empty()) allocate(keywords.surroundings.allocation, field.name, value, where);
  }
}

// What `run.run(job, executor=...)` or `experiment.add(job, executor=...)` starts last.
const Call* find_start(const std::vector<Call*>& calls) {
  for (const Call* call : std::views::reverse(calls)) {
    if (!has_word("run add", call->last())) continue;
    const Call* given = python::call_behind(call->argument(0, "fn_or_script").value_or(Datum()));
    if (given && is_job(given)) return call;
  }
  return nullptr;
}

void put_extras(Keywords& keywords) {
  const Call* start = find_start(keywords.calls.all);
  const Call* executor = start ? python::call_behind(start->argument(1, "executor").value_or(Datum())) : nullptr;
  for (const Call* call : keywords.calls.all) {
    const std::string target = target_of(*call);
    if (target == "MegatronCommOverlapCallback") {
      keywords.put_all(*call, "tp_comm_overlap_cfg", "trainer.callbacks.");
    } else if (target.ends_with("Executor") && !start && call->package() != "concurrent") {
      executor = call;
    }
  }
  if (executor) put_executor(keywords, *executor);
}

// A function from a module that is not here may change the recipe that it is given.
void note_helpers(Keywords& keywords, const Call& job) {
  const auto is_the_job = [&](const Datum& value) { return python::call_behind(value) == &job; };
  for (const Call* call : keywords.calls.all) {
    if (is_nemos(*call) || has_word("add run print info", call->last()) || call->name.ends_with('=')) continue;
    if (std::ranges::none_of(call->items, is_the_job) && std::ranges::none_of(call->fields, is_the_job, &Field::value))
      continue;
    keywords.surroundings.assume(
        text("{} at {} is given the recipe. Its code is not here, so it was taken to change nothing.", call->last(),
             place_of(*call)));
  }
}

}  // namespace

const Call* find_nemo_job(const std::vector<Call*>& calls) {
  if (const Call* start = find_start(calls))
    return python::call_behind(start->argument(0, "fn_or_script").value_or(Datum()));
  for (const Call* call : std::views::reverse(calls)) {
    if (is_job(call) || call->last() == "MegatronGPTModel") return call;
  }
  return nullptr;
}

std::string put_nemo_job(Keywords& keywords, const Call& job) {
  put_start_method(keywords);
  keywords.put_default("start_method", "fork");
  if (job.last() == "MegatronGPTModel") return "MegatronGPTModel";

  if (callee_of(&job).last() == "finetune_recipe") {
    throw NotModelled("NeMo's fine-tuning recipes are not modelled yet", place_of(job));
  }
  Tree tree(keywords);
  tree.put_call("", job);
  if (job.last() == "fit") {
    keywords.settings.remove("trainer");
    tree.put_call("trainer", *job.parent);
    if (const Field* data = job.field("datamodule")) tree.put("data", data->value, data->written);
  }
  put_extras(keywords);
  note_helpers(keywords, job);
  return "llm." + std::string(callee_of(&job).last());
}

}  // namespace willfit
