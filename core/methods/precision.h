#pragma once

#include "models/causal_lm.h"

namespace willfit {

// The passes in which frameworks change the dtypes of a loaded model. A copy on the host goes to `host`.
enum class Upcast : uint8_t { none, norms, all_unquantized };

// `prepare_model_for_kbit_training`: to fp32, one parameter at a time, old and new alive together.
void upcast(CausalLm& model, Upcast which, Memory& host);
void cast_norms(CausalLm& model, DType dtype, Memory& host);
// The embeddings and the head.
void cast_embeddings(CausalLm& model, DType dtype, Memory& host);
// All but those with the name `spared`, if there is one.
void cast_trained_parameters(CausalLm& model, DType dtype, Memory& host, std::string_view spared = {});
// `module.to(dtype)`
void cast_all(Module& model, DType dtype, Memory& host);

}  // namespace willfit
