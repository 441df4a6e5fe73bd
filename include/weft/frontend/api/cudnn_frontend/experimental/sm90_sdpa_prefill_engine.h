#pragma once

#include "cudnn_frontend/experimental/prefill_engine.h"

namespace cudnn_frontend::experimental {
using Sm90SdpaPrefillEngine = PrefillEngine<9>;
}
