// A model of the hub in Megatron's layers, as mcore-bridge, mbridge and Megatron-Bridge convert it.
#include "base/error.h"
#include "base/text.h"
#include "frameworks/megatron/reading.h"
#include "megatron/bridge.h"

namespace willfit {
namespace {

// Shares of the parameters. Below the first lie only norms and biases.
constexpr double same_model = 0.001;
constexpr double other_model = 0.03;

}  // namespace

void convert_hub_model(Reader& reader, megatron::Options& options) {
  Architecture& model = reader.job.architecture;
  const megatron::Degrees& degrees = options.degrees;
  const double difference = megatron::match_layers(model, options);
  const bool attends_to_images = model.type.starts_with("mllama");  // in layers that only look like the others
  if (difference > other_model || attends_to_images) {
    throw NotModelled(text("the layers of {} under Megatron are not modelled yet", model.type));
  }
  if (difference > same_model) {
    reader.out.unmodelled.push_back(
        text("layers of {} beyond Megatron's GPT model, with {:.1f}% of its parameters", model.type, 100 * difference));
  }
  read_megatron_heads(reader, options, model.heads, model.key_heads);
  if (model.experts.count == 0) return;
  model.experts.count =
      require_multiple(reader, "num_moe_experts", model.experts.count, "expert_model_parallel_size", degrees.expert);
  read_megatron_routing(reader, options);
}

}  // namespace willfit
