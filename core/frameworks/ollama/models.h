#pragma once

#include "engines/ggml_model.h"
#include "frameworks/reader.h"
#include "settings/command.h"

namespace willfit {

// The model of `ollama run NAME` or of a Modelfile: as it was pulled to this machine, on the hub, or by its name.
// The parameters of a pulled model join the settings.
GgmlModel read_ollama_model(Reader& reader, const Command& command);

}  // namespace willfit
