// cudnn-frontend's graph API, on Weft. See docs/from-cudnn-frontend.md.
//
// The headers of this folder only record calls, and are C++17. What gives the calls their meaning is in weft/frontend,
// and with WEFT_SEPARATE_COMPILATION it is left to the library.
#pragma once

#include "cudnn_frontend/graph.h"
#include "cudnn_frontend/score_modifiers.h"
#include "cudnn_frontend_utils.h"

#ifdef WEFT_DEFINE_ENTRIES
#include "weft/frontend/entries.hpp"
#endif
