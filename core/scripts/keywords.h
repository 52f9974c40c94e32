#pragma once

#include <string>
#include <string_view>

#include "scripts/job_calls.h"
#include "settings/settings.h"

namespace willfit {

// Turns the keywords of a script's calls into settings, under the names that the user wrote.
class Keywords {
 public:
  using Call = python::Object;

  Keywords(const JobCalls& found, Settings& given, Surroundings& around)
      : calls(found), settings(given), surroundings(around) {}

  // A dict's entries get dotted keys. What is no plain value cannot be known.
  void put(const std::string& key, const python::Datum& value, const Syntax* written);
  void put_all(const python::Contents& call, std::string_view left_out = {}, const std::string& prefix = {});
  void put_argument(const std::string& key, const Call& call, size_t position, std::string_view keyword);
  // That the call is made.
  void put_presence(const std::string& key, const Call& call);
  // The library's default, unless the key is set.
  void put_default(const std::string& key, const Value& value);
  // Where a call's keywords cannot be seen, those of these that are not set become unknown.
  void put_unknown(std::string_view keys, const Syntax* written);
  // Gives the readers `own` when they ask for `inner`, unless --set names `inner` itself.
  void translate(std::string_view inner, std::string_view own);

  const JobCalls& calls;
  Settings& settings;
  Surroundings& surroundings;
};

// Each adds the settings of one part of the job.
void put_transformers_model(Keywords& keywords);
void put_unsloth_model(Keywords& keywords);
void put_processor(Keywords& keywords);
void put_trainer(Keywords& keywords);
void put_start_method(Keywords& keywords);
// `variables` are the script's own options and globals, which may name the length where no call does.
void put_row_length(Keywords& keywords, const python::Contents& variables);
void put_generation(Keywords& keywords);
void put_engine(Keywords& keywords);

}  // namespace willfit
