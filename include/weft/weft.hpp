// All of Weft. With WEFT_NO_CUDA that is graphs, their files, checkpoints and the reference.
#pragma once

#include "weft/cache.hpp"
#include "weft/checkpoint.hpp"
#include "weft/convert.hpp"
#include "weft/graph.hpp"
#include "weft/has_gpu.hpp"
#include "weft/json.hpp"
#include "weft/reference.hpp"
#include "weft/safetensors.hpp"

#ifndef WEFT_NO_CUDA
#include "weft/plan.hpp"
#include "weft/saved_plan.hpp"
#endif
