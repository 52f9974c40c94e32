#pragma once

#include "frameworks/trainer/trainer.h"
#include "settings/command.h"

namespace willfit {

// GaLore, APOLLO, BAdam, Adam-mini and Muon. Call it after `read_training_arguments`.
void read_factory_optimizer(Reader& reader);
void read_factory_fp8(Reader& reader);
// DFT, EAFT and ASFT.
void read_factory_loss(Reader& reader);

// The v1 trainer is read as the older one, between these two.
bool is_factory_v1(const Settings& settings);
void translate_factory_v1(Reader& reader, const Command& command);
void settle_factory_v1(Reader& reader);

// A job for mcore_adapter or Megatron-Bridge.
bool is_factory_megatron(const Settings& settings);
// All of it but the rows. Call it after `Reader::read_model`.
void read_factory_megatron(Reader& reader, std::string_view stage, std::string_view method);

}  // namespace willfit
