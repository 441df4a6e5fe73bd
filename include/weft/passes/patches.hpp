// Patch embeddings: convolutions of few channels whose windows lie side by side, as at the start of a vision
// transformer.
#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/ir/symbols.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/view.hpp"

namespace weft::detail {

inline bool embeds_patches(const Ir& ir, const Node& node) {
  const auto* op = node.op.as<Convolution>();
  if (op == nullptr || op->pass != Convolution::Pass::fprop) return false;
  const Value& image = ir[node.inputs[0]];
  const Value& weight = ir[node.inputs[1]];
  const Dims taps = spatial_dims(weight.dims);
  const auto all = [&](std::int64_t entry) { return Dims(taps.size(), entry); };
  for (int axis = 0; axis < rank(taps); ++axis) {
    const std::int64_t size = image.dim(spatial_start + axis);
    if (symbols_of(ir).is_ranged(size) && size % taps[axis] != 0) return false;
  }
  return is_half(image.type) && image.dim(1) * element_bytes(image.type) < default_alignment &&
         image.dim(1) == weight.dim(1) && ir[node.outputs[0]].elements() > 0 && taps != all(1) &&
         op->window.stride == taps && op->window.dilation == all(1) && op->window.padding == all(0) &&
         op->window.post_padding == all(0);
}

/// `id` as a channels-last [N, C * taps, patches...]. In a patch the channel counts fastest if `by_pixel`.
inline ValueId emit_patches(Emitter& e, ValueId id, const Dims& taps, bool by_pixel) {
  Dims tiled = {e[id].dim(0), e[id].dim(1)};  // [N, C, patches, taps, patches, taps...]
  Dims flat = {e[id].dim(0)};                 // [N, patches..., C * taps]
  Axes outside = {0};
  Axes inside;
  for (int axis = 0; axis < rank(taps); ++axis) {
    const std::int64_t patches = e[id].dim(spatial_start + axis) / taps[axis];
    id = e.add(Slice{spatial_start + axis, 0, patches * taps[axis]}, {id});
    outside.push_back(rank(tiled));
    inside.push_back(rank(tiled) + 1);
    tiled.insert(tiled.end(), {patches, taps[axis]});
    flat.push_back(patches);
  }
  inside.insert(by_pixel ? inside.end() : inside.begin(), 1);
  outside.insert(outside.end(), inside.begin(), inside.end());
  flat.push_back(tiled[1] * element_count(taps));
  id = emit_reshape(e, e.add(Transpose{outside}, {emit_reshape(e, id, tiled)}), flat);
  Axes channels_first = axis_range(0, rank(flat) - 1);
  channels_first.insert(channels_first.begin() + 1, rank(flat) - 1);
  return e.add(Transpose{channels_first}, {id});
}

/// cuDNN reads misaligned pixels an element at a time, which is several times slower than copying each patch into one
/// long pixel and convolving those by a single tap.
inline void flatten_patches(Ir& ir) {
  rewrite(ir, [&](Emitter& e) {
    if (!embeds_patches(ir, e.node())) return false;
    const Dims taps = spatial_dims(e[e.input(1)].dims);
    const Dims strides = strides_of(e[e.input(0)]);
    const bool by_pixel = strides[1] < strides.back();  // so that the copy reads long runs
    const ValueId image = emit_patches(e, e.input(0), taps, by_pixel);
    e.define({e.output()}, Convolution{}, {image, emit_patches(e, e.input(1), taps, by_pixel)});
    return true;
  });
}

}  // namespace weft::detail
