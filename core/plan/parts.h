// The parts of an Advice besides its fixes.
#pragma once

#include "plan/space.h"

namespace willfit {

// What people usually try next, each alone: what it would come to, or the crash that it would cause.
std::vector<std::string> find_not_enough(Space& space, bool is_brief);

// For a node that is short of RAM or /dev/shm. It takes no simulation.
std::vector<std::string> ways_to_keep_workers(const Estimate& given);

// What else settings cannot do. `has_exact_plan` says whether some plan keeps the math.
std::vector<std::string> find_otherwise(Space& space, bool has_exact_plan);

// For a job that fits: what its spare memory buys, and then the job as it is.
std::vector<Plan> spend_spare(Space& space);

// Fills the plans and the costs.
void vary(Space& space, const std::vector<std::string>& names, Advice& advice);

// The ways to run and to train the request's model.
void find_ways(Workshop& workshop, Request request, Advice& advice);

// The last of `count` variants that fits, where each takes more memory than the one before.
// Those that are not `admitted` are passed over.
std::optional<size_t> find_largest(Trials& trials, size_t count, const std::function<Value::Map(size_t)>& changes_at,
                                   const std::function<bool(size_t)>& admitted);

// The job with every saving that keeps its math, if it then fits.
std::optional<Estimate> at_its_leanest(Workshop& workshop, const Request& request);

// The known models that differ from this one only in size and are smaller, the largest first.
std::vector<std::string> smaller_siblings(const std::string& model, Sources& sources);

// The need that decides: "34.2 GiB", or "2,100 GiB of host RAM".
std::string describe_need(const Estimate& estimate);

// "2xA100-80GB", with this many times the request's cards on a node.
std::string cards_of(const Reading& reading, int64_t times = 1);

// The same job with more cards: on its node up to eight, and on more nodes beyond that.
Request with_more_cards(const Request& request, const Reading& reading, int64_t times);

}  // namespace willfit
