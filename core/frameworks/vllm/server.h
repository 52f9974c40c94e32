#pragma once

#include <memory>

#include "frameworks/server.h"
#include "frameworks/vllm/job.h"

namespace willfit {

// `packages` are those whose versions count.
std::shared_ptr<const Server> make_vllm_server(const VllmJob& job, std::string_view packages);

}  // namespace willfit
