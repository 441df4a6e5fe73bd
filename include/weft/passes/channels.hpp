// Weft's tensor-core convolution copies channels 16 bytes at a time, and no library serves ranged sizes. So a ranged
// convolution of other channel counts, such as a network's first, gets channels of zeros.
#pragma once

#include <cstdint>

#include "weft/ir/symbols.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/pad.hpp"

namespace weft::detail {

inline void pad_ranged_channels(Ir& ir) {
  if (!ir.symbols) return;
  rewrite(ir, [&](Emitter& e) {
    const auto* op = e.node().op.as<Convolution>();
    if (op == nullptr || op->pass != Convolution::Pass::fprop || e.node().compute != f32) return false;
    const Value& image = e[e.input(0)];
    const Value& weight = e[e.input(1)];
    if (!is_half(image.type) || !ir.symbols->is_ranged(image.dims) || ir.symbols->is_ranged(weight.dims)) return false;
    const std::int64_t channels = weight.dim(1);
    const std::int64_t missing = round_up(channels, default_alignment / element_bytes(image.type)) - channels;
    if (missing == 0 || image.dim(1) != channels) return false;
    const Pad pad{{0}, {missing}, {1}};
    e.define({e.output()}, *op, {e.add(pad, {e.input(0)}), e.add(pad, {e.input(1)})});
    return true;
  });
}

}  // namespace weft::detail
