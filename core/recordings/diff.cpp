#include "recordings/diff.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "recordings/column.h"

namespace willfit::recordings {
namespace {

using Memory = std::optional<Column::Memory> Column::*;

// A setting as it would be typed, so that a flag's "2" equals a file's 2.
std::string as_typed(const Value& value) {
  if (const auto* string = value.get<std::string>()) {
    const auto number = parse_number(*string);
    if (number) return text("{}", *number);
    return has_word("true false", lower(*string)) ? lower(*string) : *string;
  }
  if (const auto* integer = value.get<int64_t>()) return text("{}", static_cast<double>(*integer));
  std::vector<std::string> pieces;
  if (const auto* items = value.get<Value::List>()) {
    for (const Value& item : *items) pieces.push_back(as_typed(item));
  } else if (const auto* entries = value.get<Value::Map>()) {
    for (const Value::Entry& entry : *entries) pieces.push_back(entry.key + ": " + as_typed(entry.value));
  } else {
    return value.quoted();
  }
  return join(pieces, ", ");
}

// For each key of any of the maps, its value in each. `keeps` chooses the rows.
template <typename Keeps>
Value::Map side_by_side(const std::vector<Value::Map>& maps, Keeps keeps) {
  std::vector<std::string> keys;
  std::map<std::string, Value::List> rows;
  for (size_t i = 0; i < maps.size(); ++i) {
    for (const Value::Entry& entry : maps[i]) {
      const auto [row, is_new] = rows.try_emplace(entry.key, maps.size());
      if (is_new) keys.push_back(entry.key);
      row->second[i] = entry.value;
    }
  }
  Value::Map result;
  for (const std::string& key : keys) {
    if (keeps(rows[key])) result.push_back({key, rows[key]});
  }
  return result;
}

bool differs(const Value::List& row) {
  return std::ranges::any_of(row, [&](const Value& value) { return as_typed(value) != as_typed(row.front()); });
}

// Between a check and a recording, a key that one lacks was not asked for rather than not set.
Value::Map differences(const std::vector<Column>& columns, Value::Map Column::* table, bool lacks_count) {
  std::vector<Value::Map> maps;
  maps.reserve(columns.size());
  for (const Column& column : columns) maps.push_back(column.*table);
  return side_by_side(maps, [&](Value::List row) {
    if (!lacks_count) std::erase_if(row, [](const Value& value) { return value.is_null(); });
    return differs(row);
  });
}

Value memory_side_by_side(const std::vector<Column>& columns, Memory which) {
  Value::List capacities;
  Value::List peaks;
  std::vector<Value::Map> parts;
  for (const Column& column : columns) {
    const auto& memory = column.*which;
    capacities.push_back(memory ? or_null(memory->capacity) : Value());
    peaks.push_back(memory ? Value(memory->peak) : Value());
    parts.push_back(memory ? memory->parts : Value::Map{});
  }
  const auto has_size = [](const Value::List& row) {
    return std::ranges::any_of(row, [](const Value& size) { return size.get<int64_t>() && *size.get<int64_t>() > 0; });
  };
  if (!has_size(peaks)) return {};
  return Value::Map{{"capacity_bytes", capacities}, {"peak_bytes", peaks}, {"parts", side_by_side(parts, has_size)}};
}

// Finer parts are joined until every column has the same ones.
void match_gpu_parts(std::vector<Column>& columns) {
  for (const auto& [joined, apart] :
       {std::pair("allocated", "cached outside_torch other_programs job"), std::pair("job", "other_programs")}) {
    const auto has_it = [name = joined](const Column& column) {
      return column.gpu && std::ranges::count(column.gpu->parts, name, &Value::Entry::key) > 0;
    };
    if (std::ranges::none_of(columns, has_it)) continue;
    for (Column& column : columns) {
      if (column.gpu) column.gpu->join_parts(joined, apart);
    }
  }
}

struct WorkerCost {
  int64_t bytes = 0;
  std::string sentence;
};

// From the runs with the fewest and the most workers on a node.
std::optional<WorkerCost> worker_cost(const std::vector<Column>& columns) {
  const auto [fewest, most] = std::ranges::minmax_element(columns, {}, &Column::workers);
  if (fewest->workers == most->workers) return std::nullopt;
  if (fewest->is_check != most->is_check || fewest->node_ranks != most->node_ranks) return std::nullopt;
  const int64_t bytes = (most->ram_with_workers - fewest->ram_with_workers) / (most->workers - fewest->workers);
  const std::string cost = bytes >= MiB ? "costs about " + format_bytes(bytes) + " of RAM" : "shows no cost in RAM";
  return WorkerCost{std::max<int64_t>(bytes, 0),
                    text("A data worker {}: while they work, a node holds {} with {}, and {} with {}.", cost,
                         format_bytes(fewest->ram_with_workers), fewest->workers, format_bytes(most->ram_with_workers),
                         most->workers)};
}

// Of the column that is furthest from the first. Empty where that is under 1%.
std::string largest_change(const std::vector<Column>& columns, Memory which, std::string_view where) {
  const auto& first = columns.front().*which;
  if (!first) return {};
  int64_t change = 0;
  const Column* furthest = nullptr;
  for (const Column& column : columns) {
    const auto& memory = column.*which;
    if (!memory || std::abs(memory->peak - first->peak) <= std::abs(change)) continue;
    change = memory->peak - first->peak;
    furthest = &column;
  }
  if (!furthest || std::abs(change) < std::max(first->peak / 100, MiB)) return {};
  return text("{} takes {} {} {} than {}.", furthest->name, format_bytes(std::abs(change)),
              change > 0 ? "more" : "less", where, columns.front().name);
}

std::string headline(const std::vector<Column>& columns, const std::optional<WorkerCost>& cost) {
  std::vector<std::string> sentences{largest_change(columns, &Column::gpu, "GPU memory"),
                                     cost ? cost->sentence : largest_change(columns, &Column::host, "RAM")};
  std::erase(sentences, "");
  return sentences.empty() ? "The peaks that can be compared are the same, within 1%." : join(sentences, " ");
}

std::vector<Column> columns_of(const std::vector<Compared>& runs) {
  std::vector<Column> columns;
  if (runs.size() == 1) {
    for (const Recording* node : runs.front().nodes) columns.push_back(recorded_column(node->header.node, {node}));
  } else {
    for (const Compared& run : runs) {
      columns.push_back(run.nodes.empty() ? checked_column(run.name, run.check) : recorded_column(run.name, run.nodes));
    }
  }
  if (columns.size() < 2) {
    throw BadInput("there is nothing to compare it with. Give two or more files. To see one recording, use willfit why",
                   runs.empty() ? "" : runs.front().name);
  }
  return columns;
}

}  // namespace

Value diff(const std::vector<Compared>& runs) {
  std::vector<Column> columns = columns_of(runs);
  match_gpu_parts(columns);
  const auto checks = std::ranges::count(columns, true, &Column::is_check);
  const bool is_mixed = checks > 0 && checks < std::ssize(columns);
  const auto cost = worker_cost(columns);
  Value::List described;
  Value::List notes;
  for (const Column& column : columns) {
    described.emplace_back(column.description);
    for (const std::string& note : column.notes) notes.emplace_back(text("{}: {}", column.name, note));
  }
  return Value::Map{{"schema", 1},
                    {"headline", headline(columns, cost)},
                    {"runs", described},
                    {"gpu", memory_side_by_side(columns, &Column::gpu)},
                    {"host", memory_side_by_side(columns, &Column::host)},
                    {"shm", memory_side_by_side(columns, &Column::shm)},
                    {"worker_bytes", cost ? Value(cost->bytes) : Value()},
                    {"settings", differences(columns, &Column::settings, !is_mixed)},
                    {"versions", differences(columns, &Column::versions, !is_mixed)},
                    {"notes", notes}};
}

}  // namespace willfit::recordings
