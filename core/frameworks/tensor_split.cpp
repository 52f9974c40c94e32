#include "frameworks/tensor_split.h"

#include "base/error.h"
#include "base/text.h"
#include "parallel/tensor_parallel.h"

namespace willfit {

void split_tensors(Reader& reader, const Named& setting, const TensorSplit& split) {
  Job& job = reader.job;
  const Architecture& model = job.architecture;
  job.parallelism.tensor = {};
  if (split.ranks == 1) return;
  if (!has_tensor_plan(model)) {
    throw NotModelled(text("tensor parallelism is not modelled yet for {}", model.type), setting.where);
  }
  if (job.parallelism.ranks % split.ranks != 0 || model.key_heads % split.ranks != 0) {
    reader.refuse(setting,
                  text("{} must divide both the {} GPUs and the {} key-value heads.", setting.name,
                       job.parallelism.ranks, model.key_heads),
                  "Choose one that does. The job was sized without it.");
    return;
  }
  job.parallelism.tensor = split;
  if (job.whole_parameters == 0) job.whole_parameters = count_parameters(model);
  reader.out.untraced_paths.emplace_back("tensor parallelism");
}

}  // namespace willfit
