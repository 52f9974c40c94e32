#include "methods/optimizer.h"

#include <algorithm>
#include <utility>

namespace willfit {

std::vector<Parameter> trained_parameters(Module& model) {
  std::vector<Parameter> trained;
  for (const Parameter* parameter : parameters_of(model)) {
    if (parameter->tensor.requires_grad()) trained.push_back(*parameter);
  }
  return trained;
}

Optimizer::Optimizer(const OptimizerOptions& options, const std::vector<Parameter>& trained, Memory& host)
    : kind_(options.kind),
      block_(options.block),
      rank_(options.rank),
      steps_in_backward_(options.steps_in_backward),
      host_(&host),
      precision_(options.precision) {
  for (const Parameter& parameter : trained) {
    const bool wide = options.embeddings_keep_32_bit_state && parameter.kind == Parameter::Kind::embedding;
    const int rank = parameter.tensor.shape().rank();
    const bool is_matrix =
        parameter.kind == Parameter::Kind::matrix && (rank == 2 || (rank > 2 && options.muon_takes_experts));
    groups_[parameter.kind == Parameter::Kind::vector ? 1 : 0].push_back(
        {.weight = parameter.tensor,
         .keeps_32_bit_state = wide,
         .is_orthogonalized = kind_ == OptimizerKind::muon && is_matrix,
         .is_projected = projects(kind_) && is_matrix});
  }
}

Tensor Optimizer::make(const Entry& entry, const Shape& shape, DType dtype, const char* name) const {
  const Tensor& weight = entry.weight;
  return weight.runtime().empty_in(weight.memory().is_host() ? *host_ : weight.memory(), {shape, dtype},
                                   {.op = name, .owner = weight.label().owner, .part = Part::optimizer});
}

// It holds one norm for each gradient.
void Optimizer::clip() const {
  std::vector<Tensor> norms;
  for (const Group& group : groups_) {
    for (const Entry& entry : group) {
      if (entry.weight->grad) norms.push_back(make(entry, {}, entry.weight.dtype(), "gradient norm"));
    }
  }
}

void Optimizer::drop_gradients() const {
  for (const Group& group : groups_) {
    for (const Entry& entry : group) entry.weight->grad.reset();
  }
}

std::vector<Tensor> Optimizer::state() const {
  std::vector<Tensor> all;
  for (const Group& group : groups_) {
    for (const Entry& entry : group) {
      for (const Tensor& state : entry.state) {
        if (state) all.push_back(state);
      }
    }
  }
  return all;
}

void Optimizer::step() {
  for (Group& group : groups_) {
    for (Entry& entry : group) {
      if (!entry.weight->grad) continue;
      // The weight and its gradient are read, and the weight is written. State is read and written.
      Work& work = entry.weight.runtime().work;
      work.bytes_moved += 3 * static_cast<double>(entry.weight.layout().bytes());
      for (const Tensor& state : entry.state) {
        if (state) work.bytes_moved += 2 * static_cast<double>(state.layout().bytes());
      }
      if (kind_ != OptimizerKind::adafactor && kind_ != OptimizerKind::muon) start(entry);
    }
    if (kind_ == OptimizerKind::adamw_loop || kind_ == OptimizerKind::adamw_foreach || kind_ == OptimizerKind::rmsprop)
      step_adamw(group);
    if (kind_ >= OptimizerKind::galore) step_lean(group);
  }
  if (kind_ == OptimizerKind::adafactor) step_adafactor();
  if (kind_ == OptimizerKind::muon) step_muon();
}

void Optimizer::step_if_in_backward() {
  if (!steps_in_backward_) return;
  step();
  drop_gradients();
}

int64_t Optimizer::load_state() {
  int64_t bytes = 0;
  for (Group& group : groups_) {
    for (Entry& entry : group) {
      start(entry);
      for (const Tensor& state : entry.state) bytes += state ? state.layout().bytes() : 0;
    }
  }
  return bytes;
}

void Optimizer::start(Entry& entry) const {
  if (std::exchange(entry.started, true)) return;
  const Shape& shape = entry.weight.shape();
  if (precision_) {
    entry.state[0] = make(entry, shape, precision_->first_moment, "exp_avg");
    entry.state[1] = make(entry, shape, precision_->second_moment, "exp_avg_sq");
    if (precision_->master) entry.state[2] = make(entry, shape, *precision_->master, "master weights");
    return;
  }
  switch (kind_) {
    case OptimizerKind::adamw_fused: entry.state[2] = make(entry, {}, DType::float32, "step"); [[fallthrough]];
    case OptimizerKind::adamw_loop:
    case OptimizerKind::adamw_foreach:
      entry.state[0] = make(entry, shape, entry.weight.dtype(), "exp_avg");
      entry.state[1] = make(entry, shape, entry.weight.dtype(), "exp_avg_sq");
      break;
    case OptimizerKind::adam_8bit:
    case OptimizerKind::paged_adam_8bit:
    case OptimizerKind::paged_adam_32bit: start_bitsandbytes(entry); break;
    case OptimizerKind::adafactor: {
      const int rank = shape.rank();
      entry.state[0] = make(entry, rank > 1 ? shape.with(-1, 1) : shape, DType::float32, "exp_avg_sq");
      if (rank > 1) entry.state[1] = make(entry, shape.with(-2, 1), DType::float32, "exp_avg_sq");
      entry.state[2] = make(entry, {}, DType::float32, "RMS");
      break;
    }
    case OptimizerKind::torchao_8bit:
    case OptimizerKind::torchao_4bit: start_torchao(entry); break;
    case OptimizerKind::muon:
      entry.state[0] = make(entry, shape, entry.weight.dtype(), "momentum");
      if (!entry.is_orthogonalized) entry.state[1] = make(entry, shape, entry.weight.dtype(), "exp_avg_sq");
      break;
    case OptimizerKind::rmsprop: entry.state[0] = make(entry, shape, entry.weight.dtype(), "square_avg"); break;
    case OptimizerKind::galore:
    case OptimizerKind::apollo:
    case OptimizerKind::adam_mini:
    case OptimizerKind::block_adam: start_lean(entry); break;
    case OptimizerKind::sgd: break;
  }
}

// optim/optimizer.py: Optimizer2State.init_state.
void Optimizer::start_bitsandbytes(Entry& entry) const {
  const int64_t count = entry.weight.elements();
  const bool in_8_bits = kind_ != OptimizerKind::paged_adam_32bit && count >= 4096 && !entry.keeps_32_bit_state;
  const DType dtype = in_8_bits ? DType::uint8 : DType::float32;
  for (size_t i = 0; i < 2; ++i) {
    if (kind_ != OptimizerKind::adam_8bit && count >= 100'000) {
      entry.weight.runtime().context().allocate_paged(count * size_of(dtype));
    } else {
      entry.state[i] = make(entry, entry.weight.shape(), dtype, "state");
    }
    if (in_8_bits) entry.state[2 + i] = make(entry, {ceil_div(count, 256)}, DType::float32, "absmax");
  }
}

// torchao's optim/adam.py: _new_buffer. Its step is compiled into kernels that work in place.
void Optimizer::start_torchao(Entry& entry) const {
  const int64_t count = entry.weight.elements();
  const bool is_packed = count >= 4096 && count % block_ == 0;
  for (size_t i = 0; i < 2; ++i) {
    if (!is_packed) {
      entry.state[i] = make(entry, entry.weight.shape(), entry.weight.dtype(), "state");
      continue;
    }
    entry.state[i] = make(entry, {kind_ == OptimizerKind::torchao_4bit ? count / 2 : count}, DType::uint8, "state");
    entry.state[2 + i] = make(entry, {count / block_}, DType::float32, "scales");
  }
}

// LLaMA-Factory's third_party/muon/muon.py: the matrices first, and then AdamW for the rest, one at a time.
void Optimizer::step_muon() {
  Tensor update;
  for (const bool orthogonalizes : {true, false}) {
    for (Group& group : groups_) {
      for (Entry& entry : group) {
        if (!entry.weight->grad || entry.is_orthogonalized != orthogonalizes) continue;
        start(entry);
        const Shape& shape = entry.weight.shape();
        const auto whole = [&](DType dtype, const char* name) { return make(entry, shape, dtype, name); };
        const Tensor direction = whole(entry.weight.dtype(), orthogonalizes ? "Nesterov gradient" : "denominator");
        if (!orthogonalizes) {
          whole(entry.weight.dtype(), "update");
          continue;
        }
        // One round of X = aX + BX, where B comes from X X^T over the shorter side.
        const int64_t side = std::min(shape[-1], shape[-2]);
        const auto square = [&] {
          return make(entry, shape.with(-1, side).with(-2, side), DType::bfloat16, "Gram matrix");
        };
        const auto like_x = [&] { return whole(DType::bfloat16, "Newton-Schulz step"); };
        const std::array round{like_x(), square(), square(), like_x(), like_x()};
        update = like_x();
        constexpr double products = 5 * 2 * 2;  // five rounds of two, at two operations for each term
        entry.weight.runtime().work.flops +=
            products * static_cast<double>(shape.elements()) * static_cast<double>(side);
      }
    }
  }
}

// The denominator: for one parameter at a time, or for the whole group at once.
void Optimizer::step_adamw(Group& group) const {
  std::vector<Tensor> denominators;
  for (const Entry& entry : group) {
    if (!entry.weight->grad) continue;
    Tensor denominator = make(entry, entry.weight.shape(), entry.weight.dtype(), "sqrt of exp_avg_sq");
    if (kind_ == OptimizerKind::adamw_loop) denominators.clear();
    denominators.push_back(std::move(denominator));
  }
}

// optimization.py: Adafactor.step. Its locals live on into the next parameter's turn.
void Optimizer::step_adafactor() {
  Tensor gradient;
  Tensor weight;
  Tensor update;
  for (Group& group : groups_) {
    for (Entry& entry : group) {
      if (!entry.weight->grad) continue;
      const auto wide = [&](const char* name) { return make(entry, entry.weight.shape(), DType::float32, name); };
      const bool widens = is_half(entry.weight.dtype());
      gradient.reset();
      if (widens) gradient = wide("fp32 gradient");
      start(entry);
      weight.reset();
      if (widens) weight = wide("fp32 weight");
      {
        const Tensor squared = wide("squared gradient");
        update = wide("update");
      }
      update = wide("update");
      wide("negated update");
    }
  }
}

}  // namespace willfit
