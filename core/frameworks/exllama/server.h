#pragma once

#include <memory>
#include <vector>

#include "engines/exllama.h"
#include "frameworks/server.h"

namespace willfit {

struct ExllamaJob {
  ExllamaRun run;
  std::vector<int64_t> budgets;  // one for each card that it may use
  Named length;
};

std::shared_ptr<const Server> make_exllama_server(ExllamaJob job);

}  // namespace willfit
