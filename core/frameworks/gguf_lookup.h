#pragma once

#include <optional>
#include <string>

#include "engines/ggml_model.h"
#include "frameworks/reader.h"

namespace willfit {

// A GGUF as a job names it.
struct GgufName {
  Named setting;
  std::string repository;  // on the hub, perhaps with ":Q4_K_M" after it
  std::string path;        // may be empty, or a pattern with stars, where there is a repository
  // Where the name is one of a library's: what to size it as if the file is not here.
  std::string base_model;
  std::string mix;
};

// Whether --model names a GGUF file or a repository of them.
bool names_gguf(const std::string& name);
// From a path, a URL of the hub, "OWNER/NAME-GGUF:MIX" or "OWNER/NAME/FILE.gguf".
GgufName parse_gguf_name(const std::string& written, const Named& setting, Sources& sources);

// From the file's header, else from its name. --model replaces a GGUF, or else gives the shapes for one that is absent.
GgmlModel read_gguf_model(Reader& reader, GgufName name);
// The same for a second model, which --model does not stand for. Nothing if neither its file nor its name is known.
std::optional<GgmlModel> find_second_gguf_model(Reader& reader, const GgufName& name, bool trusts_name);

}  // namespace willfit
