#include "recordings/column.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace willfit::recordings {
namespace {

constexpr int64_t check_schema = 1;

std::optional<Column::Memory> read_memory(const Fields& fields, std::string_view peak_key = "peak_bytes") {
  if (!fields.has(peak_key)) return std::nullopt;
  Column::Memory memory{fields.maybe("capacity_bytes"), fields.count(peak_key), {}};
  const Fields parts = fields.below("parts");
  for (const Value::Entry& part : parts.entries()) memory.parts.push_back({part.key, parts.count(part.key)});
  return memory;
}

void keep_fuller(std::optional<Column::Memory>& kept, const std::optional<Column::Memory>& other) {
  if (other && (!kept || other->peak > kept->peak)) kept = other;
}

// A check's peak is taken as nvidia-smi would show it, which is what a recording has.
std::optional<Column::Memory> checked_gpu(const Fields& gpu) {
  auto memory = read_memory(gpu, "peak_total_bytes");
  if (!memory) return memory;
  const int64_t reserved = gpu.count("peak_reserved_bytes");
  const int64_t in_use = gpu.count("in_use_bytes");
  memory->parts.push_back({"cached", std::max<int64_t>(reserved - gpu.count("peak_allocated_bytes"), 0)});
  memory->parts.push_back({"outside_torch", std::max<int64_t>(memory->peak - reserved, 0)});
  memory->parts.push_back({"other_programs", in_use});
  memory->peak += in_use;
  return memory;
}

void refuse_other_answers(const Fields& answer) {
  if (answer.count("schema") > check_schema) {
    throw BadInput(text("this answer has schema {}, and this willfit reads up to schema {}. Upgrade willfit to read it",
                        answer.count("schema"), check_schema));
  }
  if (answer.has("error")) {
    throw BadInput("this check ended in an error, and has no figures: " + answer.below("error").word("message"));
  }
  if (!answer.has("verdict") || !answer.has("gpu")) {
    throw BadInput("this is neither a recording of willfit watch nor the output of willfit check --json");
  }
}

Column read_check(const std::string& name, const Fields& answer) {
  refuse_other_answers(answer);
  const Fields job = answer.below("job");
  const Fields loaders = answer.below("host").below("loaders");
  Column column{.name = name,
                .is_check = true,
                .gpu = checked_gpu(answer.below("gpu")),
                .host = read_memory(answer.below("host")),
                .shm = read_memory(answer.below("shm")),
                .node_ranks = job.count("ranks"),
                .workers = checked_product(loaders.count("ranks"), loaders.count("workers")),
                .ram_with_workers = answer.below("host").count("peak_bytes"),
                .settings = answer.below("settings").entries()};
  const std::string model = answer.below("model").word("name");
  column.settings.insert(column.settings.begin(), {{"--gpus", answer.below("gpu").word("name")}, {"--model", model}});
  for (const Value::Entry& package : answer.below("versions").entries()) {
    column.versions.push_back({package.key, Fields(package.value).word("version")});
  }
  column.description = {{"name", name},
                        {"kind", "check"},
                        {"outcome", answer.word("verdict")},
                        {"summary", text("{}: {}", model, job.word("summary"))},
                        {"nodes", {}},
                        {"ranks", job.count("ranks")},
                        {"workers", column.workers},
                        {"seconds", {}},
                        {"timeline", {}}};
  return column;
}

}  // namespace

void Column::Memory::join_parts(const std::string& name, std::string_view apart) {
  int64_t sum = 0;
  const auto joined = std::erase_if(parts, [&](const Value::Entry& part) {
    if (has_word(apart, part.key)) return false;
    sum = checked_sum(sum, *part.value.get<int64_t>());
    return true;
  });
  if (joined > 0) parts.insert(parts.begin(), {name, sum});
}

Column checked_column(const std::string& name, const Value& check) {
  try {
    const Value nothing;
    return read_check(name, Fields(check.get<Value::Map>() ? check : nothing));
  } catch (const BadInput& error) {
    throw BadInput(error.what(), name);
  }
}

Column recorded_column(const std::string& name, const std::vector<const Recording*>& nodes) {
  const Recording& fullest =
      **std::ranges::max_element(nodes, {}, [](const Recording* node) { return node->peak.use.total(); });
  Column column{.name = name,
                .node_ranks = fullest.busiest.use.rank_count,
                .workers = fullest.busiest.use.worker_count,
                .ram_with_workers = fullest.busiest.bytes,
                .versions = fullest.versions};
  Value timeline;
  std::string outcome = "exit 0";
  int64_t ranks = 0;
  for (const Recording* node : nodes) {
    const Value summarized = summarize(*node);
    const Fields summary(summarized);
    for (const Value& gpu : summary.list("gpus")) keep_fuller(column.gpu, read_memory(Fields(gpu)));
    keep_fuller(column.host, read_memory(summary.below("host")));
    keep_fuller(column.shm, read_memory(summary.below("shm")));
    ranks += summary.count("ranks");
    if (outcome == "exit 0") outcome = node->outcome();
    if (node != &fullest) continue;
    timeline = summary.at("timeline");
    column.settings = summary.below("settings").entries();
    for (const Value& rise : summary.list("growth")) column.notes.push_back(Fields(rise).word("message"));
  }
  if (outcome != "exit 0")
    column.notes.emplace_back("It did not run to its end, so its peaks may be short of its need.");
  if (nodes.size() > 1) {
    column.notes.push_back(
        text("The figures are the highest of {} nodes. {} held the most RAM.", nodes.size(), fullest.header.node));
  }
  column.description = {{"name", name},
                        {"kind", "recording"},
                        {"outcome", outcome},
                        {"summary", join(fullest.header.command, " ")},
                        {"nodes", static_cast<int64_t>(nodes.size())},
                        {"ranks", ranks},
                        {"workers", column.workers},
                        {"seconds", fullest.duration()},
                        {"timeline", timeline}};
  return column;
}

}  // namespace willfit::recordings
