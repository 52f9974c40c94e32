// willfit._core. Its types are in _core.pyi.
#include <nanobind/nanobind.h>

#include "allocator/replay.h"
#include "base/error.h"
#include "diagnose/job_replay.h"
#include "estimate/answer.h"
#include "estimate/finding_pages.h"
#include "frameworks/gathering.h"
#include "plan/answer.h"
#include "python_sources.h"
#include "recordings.h"
#include "remains.h"
#include "timelines.h"
#include "values.h"

namespace willfit {
namespace {

namespace nb = nanobind;

Request to_request(nb::handle given) {
  const auto word = [&](const char* name) { return from_python_string(given.attr(name)); };
  const auto words = [&](const char* name) { return from_python_strings(given.attr(name)); };
  Request request{.arguments = words("arguments"),
                  .files = words("files"),
                  .command = words("command"),
                  .with = words("versions"),
                  .model = word("model"),
                  .framework = word("framework"),
                  .gpus = word("gpus"),
                  .machine = word("machine"),
                  .in_use = word("in_use"),
                  .host_ram = word("host_ram"),
                  .shm = word("shm"),
                  .system = word("system"),
                  .wslconfig = word("wslconfig"),
                  .image_size = word("image_size"),
                  .data = word("data"),
                  .tokenizer = word("tokenizer"),
                  .service = word("service"),
                  .wired_limit = word("wired_limit"),
                  .dataset_tokens = word("dataset_tokens"),
                  .dataset_size = word("dataset_size"),
                  .use_environment = nb::cast<bool>(given.attr("use_environment"))};
  if (const nb::object nodes = given.attr("nodes"); !nodes.is_none()) request.nodes = nb::cast<int64_t>(nodes);
  const nb::object changes = given.attr("changes");
  for (const nb::handle change : changes) {
    request.set.push_back({from_python_string(change[0]), from_python(change[1], "--set")});
  }
  if (const nb::object row = given.attr("longest_row"); !row.is_none()) request.longest_row = nb::cast<int64_t>(row);
  return request;
}

nb::object check_request(nb::handle request, nb::handle sources) {
  PythonSources window(sources);
  return to_python(to_answer(check(to_request(request), window)));
}

nb::object plan_request(nb::handle request, nb::handle sources, nb::handle vary, nb::handle keep, bool first_only,
                        const nb::callable& progress) {
  PythonSources window(sources);
  const PlanOptions options{.vary = from_python_strings(vary),
                            .keep = from_python_strings(keep),
                            .first_only = first_only,
                            .progress = [&](int64_t tried) { progress(tried); }};
  return to_python(to_answer(plan(to_request(request), window, options)));
}

nb::object gather_request(nb::handle request, nb::handle sources) {
  PythonSources window(sources);
  return to_python(describe_gathered(to_request(request), window));
}

Trace trace_of(nb::handle request, nb::handle sources) {
  PythonSources window(sources);
  const Reading reading = read_job(to_request(request), window);
  Trace trace;
  run_on(reading.job, reading.gpu, &trace);
  return trace;
}

// For the benchmark.
void simulate(nb::handle request, nb::handle sources, int times) {
  PythonSources window(sources);
  const Reading reading = read_job(to_request(request), window);
  for (int i = 0; i < times; ++i) run_on(reading.job, reading.gpu);
}

nb::object marks_of(nb::handle request, nb::handle sources) {
  const Trace trace = trace_of(request, sources);
  nb::dict marks;
  for (const Trace::Mark& mark : trace.marks()) marks[mark.name] = mark.requested;
  return marks;
}

nb::object trace_request(nb::handle request, nb::handle sources) {
  const Trace trace = trace_of(request, sources);
  nb::list tensors;
  for (const Trace::Allocation& tensor : trace.allocations()) {
    tensors.append(
        to_python(Value::List{trace.name_of(tensor.label), Value::List(tensor.shape.begin(), tensor.shape.end()),
                              name_of(tensor.dtype), tensor.requested, name_of(tensor.phase), tensor.freed_before}));
  }
  return tensors;
}

nb::object why_request(nb::handle remains, nb::handle request, nb::handle sources) {
  PythonSources window(sources);
  return to_python(to_answer(why(to_remains(remains), to_request(request), window)));
}

nb::object failure_of(nb::handle request, nb::handle sources) {
  PythonSources window(sources);
  const SimulatedFailure failure = simulate_failure(read_job(to_request(request), window));

  return to_python(
      Value::Map{{"message", failure.message}, {"tensor", failure.tensor.to_value()}, {"peak", failure.peak}});
}

std::vector<TracedCard> cards_of(nb::handle request, nb::handle sources) {
  PythonSources window(sources);
  return trace_cards(read_job(to_request(request), window));
}

nb::object timelines(nb::handle request, nb::handle sources) { return timelines_to_python(cards_of(request, sources)); }
nb::object recorded_timelines(nb::handle remains) {
  return timelines_to_python(recorded_cards(to_remains(remains).snapshots));
}
nb::object torch_snapshot(nb::handle request, nb::handle sources) {
  return snapshot_to_python(cards_of(request, sources));
}

Value to_value(const FindingPage& page) {
  return Value::Map{
      {"code", page.code}, {"severities", page.severities}, {"what", page.what}, {"why", page.why}, {"fix", page.fix}};
}

nb::object explain(nb::handle code) { return to_python(to_value(finding_page(from_python_string(code)))); }

nb::object all_pages() {
  Value::List pages;
  for (const FindingPage& page : finding_pages()) pages.push_back(to_value(page));
  return to_python(pages);
}

nb::object evidence() {
  Value::Map table;
  for (const Evidence& row : evidence_table()) table.push_back({std::string(row.path), name_of(row.basis)});
  return to_python(table);
}

nb::object replay_events(const nb::list& events, nb::handle options, int64_t capacity) {
  std::vector<RecordedEvent> recorded;
  for (const nb::handle event : events) {
    recorded.push_back({.action = from_python_string(event[0]),
                        .address = nb::cast<int64_t>(event[1]),
                        .size = nb::cast<int64_t>(event[2]),
                        .stream = nb::cast<int>(event[3])});
  }
  std::vector<std::string> unmodelled;
  const Replay result =
      replay(recorded, parse_allocator_options(from_python_string(options), "", unmodelled), capacity);
  return to_python(
      Value::Map{{"peak_requested", result.peak_requested},
                 {"peak_allocated", result.peak_allocated},
                 {"peak_reserved", result.peak_reserved},
                 {"misplaced", result.misplaced},
                 {"driver_calls", Value::List(result.driver_calls.begin(), result.driver_calls.end())},
                 {"failed_events", Value::List(result.failed_events.begin(), result.failed_events.end())}});
}

void raise(const char* type, const Error& error) {
  const nb::object exception = nb::module_::import_("willfit.errors").attr(type);
  const nb::object where = error.where().empty() ? nb::none() : to_python_string(error.where());
  PyErr_SetObject(exception.ptr(), exception(to_python_string(error.what()), where).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const BadInput& error) {
    raise("BadInputError", error);
  } catch (const NotModelled& error) {
    raise("NotModelledError", error);
  }
}

}  // namespace
}  // namespace willfit

// NOLINTNEXTLINE: the macro's own code
NB_MODULE(_core, module) {
  nanobind::register_exception_translator(willfit::translate);
  module.def("check", willfit::check_request);
  module.def("plan", willfit::plan_request);
  module.def("trace", willfit::trace_request);
  module.def("timelines", willfit::timelines);
  module.def("recorded_timelines", willfit::recorded_timelines);
  module.def("torch_snapshot", willfit::torch_snapshot);
  module.def("gather", willfit::gather_request);
  module.def("simulate", willfit::simulate);
  module.def("marks", willfit::marks_of);
  module.def("why", willfit::why_request);
  module.def("failure", willfit::failure_of);
  module.def("explain", willfit::explain);
  module.def("finding_pages", willfit::all_pages);
  module.def("evidence", willfit::evidence);
  module.def("replay", willfit::replay_events);
  willfit::bind_recordings(module);
}
