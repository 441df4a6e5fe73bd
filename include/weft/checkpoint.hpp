// The layers of a published model, quantized or not, as ops of a graph. This needs no GPU and no CUDA.
#pragma once

#include "weft/checkpoint/checkpoint.hpp"
#include "weft/safetensors.hpp"

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/checkpoint/entries.hpp"
#include "weft/json/quantization_config.hpp"
#endif
