#include "frameworks/roles.h"

#include "base/error.h"
#include "base/text.h"
#include "frameworks/trainer/trainer.h"
#include "frameworks/vllm/habits.h"
#include "loops/worker.h"
#include "models/families.h"
#include "settings/model_lookup.h"

namespace willfit {

Architecture read_other_architecture(Reader& reader, const std::string& key, const std::string& actor_key) {
  Settings& settings = reader.settings;
  const Settings::Setting* given = settings.peek(key);
  const Settings::Setting* actors = settings.peek(actor_key);
  settings.skip(key);
  if (given && !given->known && !reader.request.model.empty()) {
    reader.assume(text("Only running the script would tell {}, so it is taken as the actor's model.", key));
    return reader.job.architecture;
  }
  const auto name = settings.word(key);
  if (!name) reader.need(key, "OWNER/MODEL");
  if (!name || (actors && actors->value.quoted() == Value(*name).quoted())) return reader.job.architecture;
  try {
    const FoundModel found = find_model(*name, settings.named(key).where, reader.sources);
    return read_architecture(ModelConfig(found.config.content, found.config.name));
  } catch (const BadInput& error) {
    const std::string message = error.what();
    const size_t advice = message.find(" --model takes");  // which would change the actor
    if (advice == std::string::npos) throw;
    throw BadInput(text("{} Name one of its shapes with --set {}=OWNER/MODEL.", message.substr(0, advice), key),
                   settings.named(key).where);
  }
}

Architecture with_value_head(Architecture model) {
  model.scores = 1;
  model.tied_head = false;
  return model;
}

std::shared_ptr<const Job> read_other_model(Reader& reader, const std::function<void()>& read) {
  const Job actor = reader.job;
  const Reading::Names names = reader.out.names;
  read();
  reader.out.names = names;
  return std::make_shared<Job>(std::exchange(reader.job, actor));
}

void read_engine_graphs(Settings& settings, const std::string& prefix, const std::string& sizes_key, Vllm& engine) {
  Vllm::Graphs& graphs = engine.habits.graphs;
  if (const std::string mode = settings.spelling(prefix + "cudagraph_mode"); !mode.empty()) {
    graphs.piecewise = mode.ends_with("PIECEWISE");
    graphs.whole = mode.starts_with("FULL");
  }
  const Named sizes = settings.named(text("{} {}cudagraph_capture_sizes", sizes_key, prefix));
  graphs.listed = std::ssize(split(settings.spelling(sizes.name), ","));
}

void note_packed_checkpoint(Reader& reader) {
  if (reader.job.architecture.packing) {
    reader.out.unmodelled.emplace_back(
        "the checkpoint's quantisation, since its weights are counted unpacked in training");
  }
}

void check_token_budget(Reader& reader, const Named& setting, int64_t tokens_held, int64_t row, Severity severity) {
  const auto repeats = [&](const Finding& other) {
    return other.code == "short-token-budget" && other.settings.front().name == setting.name;
  };
  if (tokens_held >= row || std::ranges::any_of(reader.out.findings, repeats)) return;
  reader.report(
      {.code = "short-token-budget",
       .severity = severity,
       .settings = {setting},
       .message = text("A micro batch may hold {} tokens, and one row has up to {}. The job stops at an assertion{}.",
                       with_commas(tokens_held), with_commas(row),
                       severity == Severity::error ? "" : " when it meets a longer row"),
       .fix = text("Raise {}, or split each row over more cards.", setting.name)});
}

void check_engine_sleep(Reader& reader, const TurnEngine& engine) {
  const bool sleeps = engine.vllm && engine.sleep != TurnEngine::Sleep::never;
  if (!sleeps || !reader.job.cuda.allocator.expandable_segments || !vllm_sleep_needs_plain_segments(reader.out.stack))
    return;
  reader.refuse(reader.settings.named("env.PYTORCH_CUDA_ALLOC_CONF env.PYTORCH_ALLOC_CONF"),
                "This release of vLLM cannot sleep under expandable_segments, and stops at an assertion.",
                "Take expandable_segments out of the allocator's options.");
}

void use_turns(Reader& reader, Turns turns) {
  reader.stop_if_missing();
  Job& job = reader.job;
  const Gpu& gpu = reader.out.gpu;
  const ContextSize& own = gpu.context;
  const ContextSize nccl = job.parallelism.ranks == 1          ? ContextSize{}
                           : job.parallelism.ranks_on_node > 1 ? gpu.nccl
                                                               : pcie_nccl;
  turns.role_context_gib = {own.low, own.usual, own.high};
  turns.engine_context_gib = {own.low - nccl.low, own.usual - nccl.usual, own.high - nccl.high};
  job.batch_size = 1;
  job.accumulation = ceil_div(turns.actor().rows_in_update, job.parallelism.ranks);
  job.loaders.ranks = 1;  // only the driver reads prompts
  job.turns = turns;
  for (const Role& role : turns.roles) {
    const Reading::RoleNames& names = names_of(reader, role.kind);
    const auto limit = [&](const std::optional<MicroBatch>& size, int64_t rows, const Named& setting) {
      if (!size) return;
      const Batches batches = batches_of(job, role, *size, rows);
      limit_tokens(batches.rows, batches.tokens, setting);
    };
    limit(role.scoring, turns.rows, names.scoring);
    limit(role.training, role.rows_in_update, names.training);
  }
  if (turns.new_tokens == 0) return;
  const std::string& cap = reader.out.names.completion_length.name;
  const bool counts_rows = turns.actor().training.value_or(MicroBatch{}).token_budget == 0 && job.rows.may_differ;
  reader.assume(text("Completions reach {} tokens.{}", with_commas(turns.new_tokens),
                     counts_rows && !cap.empty() ? text(" If yours are shorter, add --set {}=TOKENS.", cap) : ""));
}

}  // namespace willfit
