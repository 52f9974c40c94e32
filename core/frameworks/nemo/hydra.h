// Hydra's way to put a config together, which NeMo-Run's command line follows too.
#pragma once

#include <string>

#include "frameworks/reader.h"

namespace willfit {

// Takes key=value, +key=value, ++key=value and ~key from the command, wherever they stand. --set still wins.
void apply_overrides(Reader& reader, const Command& command);

// Adds a document's settings beneath those that are set, and gives them back.
Settings add_beneath_all(Reader& reader, const Document& document, const std::string& root = {});
// Adds a YAML file, and those of its `defaults` that are here, beneath what is set. False if it is not here.
bool add_config(Reader& reader, const std::string& path, const std::string& root);
// The same for the `defaults` of a file that is among the settings already.
void add_defaults_list(Reader& reader, const std::string& root);

// Gives a setting and those below it another name. One that is there already stays, unless --set names this one.
void move_setting(Settings& settings, const std::string& from, const std::string& to);

}  // namespace willfit
