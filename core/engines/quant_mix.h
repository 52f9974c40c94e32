#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engines/gguf.h"
#include "models/architecture.h"

namespace willfit {

// The names that llama-quantize takes, such as "q4_k_m", in lower case.
std::vector<std::string> quant_mix_names();

// The header that llama.cpp's converter and llama-quantize would write for a model.
GgufHeader quantized_header(const Architecture& model, std::string_view mix);

}  // namespace willfit
