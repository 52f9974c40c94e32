#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "frameworks/reading.h"
#include "settings/command.h"
#include "settings/job_files.h"

namespace willfit {

// A setting that only some releases have.
struct SettingSpan {
  std::string_view key;
  std::string_view package;
  Version since;
  Version until;
  std::string_view instead = {};
};
inline constexpr Version today{9999};

// What every framework's reader works with.
class Reader {
 public:
  Reader(const Request& asked, Sources& window, JobFiles& found, Settings& given, Reading& result)
      : request(asked), sources(window), files(found), settings(given), out(result), job(result.job) {}

  void assume(std::string sentence) { out.assumptions.push_back(std::move(sentence)); }
  void report(Finding finding) { out.findings.push_back(std::move(finding)); }
  void refuse(const Named& setting, std::string reason, std::string fix) {
    out.refused.push_back({setting, std::move(reason), std::move(fix)});
  }
  void ignore(const Named& setting, std::string reason, std::string fix) {
    out.ignored.push_back({setting, std::move(reason), std::move(fix)});
  }
  // Lists a setting that was read, and whose value is not modelled.
  void leave_out(const Named& setting) { out.unmodelled.push_back(setting.name + " (" + setting.where + ")"); }
  Version version(std::string_view package) const { return out.stack[package].version; }
  // Whether one of `optional_kernels` was named, or is installed here.
  bool has_kernels(std::string_view package) const;

  // Adds the file that a setting names under a prefix: from the working folder, the folder of the file that names it,
  // or else the framework's stock configs. False if it is nowhere.
  bool include(const std::string& key, const std::string& prefix);
  // The paths of the model's modules that a Python regular expression matches: whole, or at their start.
  std::vector<std::string> modules_matching(const std::string& pattern, const Named& setting, bool whole) const;

  // A variable of the job's environment: from its settings, else from this machine.
  std::optional<std::string> variable(const std::string& name);

  // Notes a setting that is needed and absent. `stop_if_missing` names them all in one message, with those that
  // were asked for and that a script leaves unknown.
  void need(std::string_view key, std::string_view example);
  void stop_if_missing() const;

  // Drops the settings that the job's release does not have. Where that release is only assumed, they still count.
  void drop_unknown(std::span<const SettingSpan> spans);
  // Stops at any of these settings that is on, since it stands for a method that is not modelled.
  void refuse_methods(std::string_view keys) const;

  // Finds the model that --model or the first of these keys names, and reads its architecture.
  // The plain settings below `overrides` replace those of its config.
  void read_model(std::string_view keys, std::string_view overrides = {});

  const Request& request;
  Sources& sources;
  JobFiles& files;
  Settings& settings;
  Reading& out;
  Job& job;
  bool is_launched = false;  // as one process for each card
  bool model_has_own_code = false;
  std::optional<Version> raised_release_from;  // of transformers, which was too old for the model
  ModelLoading loading = ModelLoading::by_flags;
  std::optional<Document> adapter;  // where the model's name was that of an adapter

 private:
  std::vector<std::string> missing_;
};

}  // namespace willfit
