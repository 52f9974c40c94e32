// The passes in which PEFT and TRL change the dtypes of a loaded model.
#pragma once

#include "models/causal_lm.h"

namespace willfit {

enum class Upcast : uint8_t { none, norms, all_unquantized };

// `prepare_model_for_kbit_training`: to fp32, one parameter at a time, old and new alive together.
void upcast(CausalLm& model, Upcast which);

// TRL's `peft_module_casting_to_bf16`: embeddings and the head go back to bf16, and norms stay in fp32.
void return_embeddings_to_bfloat16(CausalLm& model);

void cast_trained_parameters(CausalLm& model, DType dtype);

}  // namespace willfit
