#pragma once

#include <functional>
#include <optional>
#include <string>

#include "settings/settings.h"

namespace willfit {

using Variables = std::function<std::optional<std::string>(const std::string& name)>;

// Replaces OmegaConf's ${key}, ${.sibling} and ${resolver:a,b} in all settings. What names nothing stays as written,
// since most of those are paths that nobody asks for. A circle is bad input.
// A key is also looked for without `group`, the name that a launcher's config gives the whole file.
void interpolate(Settings& settings, const std::string& group, const Variables& variables);

// A value of Hydra's command line: null, [lists], {maps: of them} and quotes. Any other stays text.
Value parse_override(std::string_view written);

}  // namespace willfit
