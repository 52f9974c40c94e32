#include "recordings.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/secrets.h"
#include "base/text.h"
#include "recordings/diff.h"
#include "recordings/runs.h"
#include "settings/releases.h"
#include "settings/stack.h"
#include "values.h"

namespace willfit {
namespace {

namespace nb = nanobind;
using recordings::Recording;

// The core knows a record, and not its file and line.
template <typename Read>
auto read_record_at(nb::handle record, nb::handle place, Read read) {
  const std::string where = from_python_string(place);
  try {
    return read(from_python(record, where));
  } catch (const BadInput& error) {
    throw BadInput(error.what(), where);
  }
}

nb::object add_record(Recording& recording, nb::handle record, nb::handle where) {
  const auto warnings = read_record_at(record, where, [&](const Value& value) { return recording.add(value); });
  return to_python(Value::List(warnings.begin(), warnings.end()));
}

nb::object group_recordings(const nb::list& given) {
  std::vector<recordings::RecordingFile> files;
  for (const nb::handle file : given) {
    files.push_back({read_record_at(file[1], file[0], recordings::read_header), nb::cast<double>(file[2])});
  }
  nb::list runs;
  for (const recordings::NodesOfRun& run : group_into_runs(files)) {
    nb::list nodes;
    for (const recordings::FilesOfNode& node : run) {
      nb::list positions;
      for (const size_t position : node) positions.append(position);
      nodes.append(positions);
    }
    runs.append(nodes);
  }
  return runs;
}

nb::object diff_runs(const nb::list& given) {
  std::vector<recordings::Compared> runs;
  for (const nb::handle run : given) {
    const std::string name = from_python_string(run[0]);
    runs.push_back({name, from_python(run[1], name), {}});
    const nb::object nodes = run[2];
    for (const nb::handle node : nodes) runs.back().nodes.push_back(nb::cast<const Recording*>(node));
  }
  return to_python(recordings::diff(runs));
}

void learn_secrets(Secrets& secrets, const nb::list& given) {
  std::vector<std::string> words;
  for (const nb::handle word : given) words.push_back(from_python_string(word));
  secrets.learn(words);
}

}  // namespace

void bind_recordings(nb::module_& module) {
  module.attr("RECORDING_FORMAT") = recordings::format_version;
  nb::class_<Recording>(module, "Recording")
      .def(nb::init<>())
      .def("add", add_record)
      .def("add_file_name", [](Recording& self, nb::handle name) { self.files.push_back(from_python_string(name)); })
      .def("summary", [](const Recording& self) { return to_python(summarize(self)); });
  nb::class_<Secrets>(module, "Secrets")
      .def(nb::init<>())
      .def("learn", learn_secrets)
      .def(
          "hide", [](const Secrets& self, nb::handle value) { return to_python(self.hide_in(from_python(value, ""))); },
          nb::arg().none());
  module.def("group_recordings", group_recordings);
  module.def("diff", diff_runs);
  module.def("tracked_packages", [] {
    Value::List names(tracked_packages().begin(), tracked_packages().end());
    for (const std::string& name : split(optional_kernels, " ")) names.emplace_back(name);
    return to_python(names);
  });
  module.def("parse_size", [](nb::handle written, nb::handle where) {
    return parse_bytes(from_python_string(written), from_python_string(where));
  });
}

}  // namespace willfit
