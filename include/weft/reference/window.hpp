// Which input positions a sliding window reads, for convolution and pooling.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/ops/window.hpp"
#include "weft/reference/array.hpp"

namespace weft::detail::cpu {

/// Neighbouring output positions at which one tap falls inside the image: position + i reads source + i * stride,
/// for the last axis's stride. Taps, positions and sources are row-major indices over the spatial axes.
struct Sweep {
  Index tap, position, source, length;
};

/// Every pair of a tap and a position that reads no padding. All dims are the spatial ones.
inline std::vector<Sweep> sweeps_of(const Window& window, const Dims& image, const Dims& taps, const Dims& positions) {
  std::vector<Sweep> sweeps = {{0, 0, 0, 1}};
  for (int axis = 0; axis < rank(image); ++axis) {
    const Index stride = window.stride[axis];
    for (const Sweep& outer : std::exchange(sweeps, {})) {
      for (Index tap = 0; tap < taps[axis]; ++tap) {
        const Index shift = tap * window.dilation[axis] - window.padding[axis];
        const Index first = ceil_div(std::max<Index>(-shift, 0), stride);
        const Index last = std::min(positions[axis], ceil_div(std::max<Index>(image[axis] - shift, 0), stride));
        // A sweep along the previous axis becomes one along this axis for each of its positions.
        for (Index i = 0; i < outer.length && first < last; ++i) {
          const Index source = outer.source + (i > 0 ? i * window.stride[axis - 1] : 0);
          sweeps.push_back({outer.tap * taps[axis] + tap, (outer.position + i) * positions[axis] + first,
                            source * image[axis] + first * stride + shift, last - first});
        }
      }
    }
  }
  return sweeps;
}

/// The elements of one channel of one batch entry.
inline Index plane_size(const Dims& dims) { return element_count(spatial_dims(dims)); }

}  // namespace weft::detail::cpu
