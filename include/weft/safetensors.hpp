// Reading checkpoints in the safetensors format. This needs no GPU and no CUDA.
#pragma once

#include "weft/weights/safetensors.hpp"

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/json/safetensors.hpp"
#endif
