#include "plan/step_time.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "hardware/speeds.h"
#include "megatron/options.h"

namespace willfit {
namespace {

double seconds_on_card(const Work& work, const Speeds& speeds) {
  return (work.flops / speeds.flops) + (work.bytes_moved / speeds.memory) + (work.bytes_offloaded / speeds.host);
}

// Decoding is sampled and not run, so it is counted here: each new token reads the weights, whatever the rows.
// `rows` are generated at once, for so many `steps` of the accumulation.
double seconds_to_roll_out(const Job& job, int64_t rows, int64_t steps, const Outcome& outcome, const Speeds& speeds) {
  const auto rounds = static_cast<double>(job.accumulation) / static_cast<double>(steps);
  const auto cached = static_cast<double>(rows * (job.rows.tokens + job.new_tokens()));
  // Requests that the engine's pool cannot hold wait for the others.
  const double pool = outcome.engine ? static_cast<double>(std::max<int64_t>(outcome.engine->kv_tokens, 1)) : cached;
  const double waves = std::clamp(cached / pool, 1.0, static_cast<double>(rows));
  const Architecture& model = job.architecture;
  const auto token_bytes = static_cast<double>(4 * model.layers * model.key_heads * model.head_width);
  const double read = (waves * static_cast<double>(outcome.model.weight_bytes)) + (cached * token_bytes);
  return rounds * static_cast<double>(job.new_tokens()) * read / speeds.memory;
}

}  // namespace

int64_t samples_in_step(const Job& job) {
  if (job.turns) return job.turns->actor().rows_in_update;
  return job.batch_size * job.accumulation *
         (job.megatron ? job.megatron->degrees.data
                       : job.parallelism.ranks / (job.sequence.ranks() * job.parallelism.tensor.ranks));
}

double seconds_for_sample(const Reading& reading, const Outcome& outcome) {
  const Job& job = reading.job;
  if (reading.server || !job.trains) return 0;
  const Speeds speeds = speeds_of(reading.gpu);
  const Parallelism& parallelism = job.parallelism;
  // A ring crosses each node's network once, however many cards the node has.
  const bool spans_nodes = parallelism.ranks > parallelism.ranks_on_node;
  const double to_all = spans_nodes ? std::min(speeds.peers, speeds.network) : speeds.peers;
  const auto batches = static_cast<double>(job.accumulation);
  // The micro batch that was counted is the last, and DDP reduces only after that one.
  const bool sends_once = parallelism.as<Replicas>() && !job.megatron;
  const double sent = outcome.micro_batch.bytes_sent * (sends_once ? 1 : batches);
  const double paged = 2 * static_cast<double>(outcome.peaks.paged) / speeds.host;

  double seconds = (batches * seconds_on_card(outcome.micro_batch, speeds)) + (sent / to_all);
  if (job.megatron) {  // the pipeline fills and drains
    const megatron::Degrees& degrees = job.megatron->degrees;
    seconds *= 1 + (static_cast<double>(degrees.pipeline - 1) / static_cast<double>(degrees.chunks) / batches);
  }
  seconds += seconds_on_card(outcome.update, speeds) + (outcome.update.bytes_sent / to_all) + paged;
  if (job.grpo)
    seconds += seconds_to_roll_out(job, job.grpo->rollout.rows, job.grpo->steps_per_generation, outcome, speeds);
  if (job.turns) {
    const int64_t rows = ceil_div(job.turns->rows, parallelism.ranks);
    seconds += seconds_to_roll_out(job, rows, rows, outcome, speeds);
  }
  return seconds / static_cast<double>(samples_in_step(job));
}

bool has_same_math(const Job& one, const Job& other) {
  const auto math = [](const Job& job) {
    return std::tuple(job.trains ? samples_in_step(job) : 0, job.rows.tokens, job.rows.image_tokens, job.rows.fill_cap,
                      job.new_tokens(), job.grpo ? job.grpo->group : 0, job.turns ? job.turns->group : 0,
                      job.lora ? job.lora->rank : 0, job.loading.quantization ? job.loading.quantization->bits : 0,
                      job.loading.dtype);
  };
  return math(one) == math(other);
}

}  // namespace willfit
