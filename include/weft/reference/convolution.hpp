// The three passes sum the same products of an image, a weight and a response, each into another of the three.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/ops/convolution.hpp"
#include "weft/reference/product.hpp"
#include "weft/reference/window.hpp"

namespace weft::detail::cpu {

/// In the gradients each task fills one plane of the result, so that no two write the same element.
class Convolver {
 public:
  Convolver(const Window& window, const ConvolutionTensors<Dims>& dims)
      : sweeps_(sweeps_of(window, spatial_dims(dims.image), spatial_dims(dims.weight), spatial_dims(dims.response))),
        stride_(window.stride.back()),
        batch_(dims.image[0]),
        channels_(dims.image[1]),
        filters_(dims.weight[0]),
        group_channels_(dims.weight[1]),
        group_filters_(filters_ / dims.groups()),
        plane_{plane_size(dims.image), plane_size(dims.weight), plane_size(dims.response)} {
    std::sort(sweeps_.begin(), sweeps_.end(), [](const Sweep& a, const Sweep& b) {
      return std::pair(a.tap, a.position) < std::pair(b.tap, b.position);
    });
  }

  /// For each batch entry and group, weights [filters, channels * taps] times patches [channels * taps, positions].
  Reals fprop(const double* image, const double* weight) const {
    const Index groups = filters_ / group_filters_;
    const ProductSizes size{batch_ * groups, group_filters_, group_channels_ * plane_.weight, plane_.response};
    Integers starts(size.matrices);
    for (Index matrix = 0; matrix < size.matrices; ++matrix) starts[matrix] = matrix % groups * size.m * size.k;
    return multiply<double>(size, stored_factor<double>({f64, weight, {size.k, 1}}, std::move(starts)),
                            [&](const Block& block, double* tile) { read_patches(image, block, tile); });
  }

  void dgrad(const double* loss, const double* weight, double* image) const {
    for_each_task(batch_ * channels_, group_filters_ * plane_.weight * plane_.response, [&](Index task) {
      const Index channel = task % channels_;
      const Index first = channel / group_channels_ * group_filters_;
      for (Index filter = first; filter < first + group_filters_; ++filter) {
        interruption_point();
        const Offsets at = planes_of(task / channels_, filter, channel % group_channels_);
        for (const Sweep& sweep : sweeps_) {
          const double tap = weight[at.weight + sweep.tap];
          const double* from = loss + at.response + sweep.position;
          double* to = image + at.image + sweep.source;
          for (Index i = 0; i < sweep.length; ++i) to[i * stride_] += tap * from[i];
        }
      }
    });
  }

  void wgrad(const double* image, const double* loss, double* weight) const {
    for_each_task(filters_ * group_channels_, batch_ * plane_.weight * plane_.response, [&](Index task) {
      for (Index entry = 0; entry < batch_; ++entry) {
        interruption_point();
        const Offsets at = planes_of(entry, task / group_channels_, task % group_channels_);
        for (const Sweep& sweep : sweeps_) {
          const double* pixels = image + at.image + sweep.source;
          const double* losses = loss + at.response + sweep.position;
          double sum = 0;
          for (Index i = 0; i < sweep.length; ++i) sum += pixels[i * stride_] * losses[i];
          weight[at.weight + sweep.tap] += sum;
        }
      }
    });
  }

 private:
  using Offsets = ConvolutionTensors<Index>;

  void read_patches(const double* image, const Block& block, double* tile) const {
    const Index end = block.column + block.columns;
    for (Index row = block.row; row < block.row + block.rows; ++row, tile += tile_pitch) {
      const Index tap = row % plane_.weight;
      const double* plane = image + (block.matrix * group_channels_ + row / plane_.weight) * plane_.image;
      std::fill_n(tile, block.columns, 0.0);
      auto sweep = std::partition_point(sweeps_.begin(), sweeps_.end(), [&](const Sweep& each) {
        return std::pair(each.tap, each.position + each.length) <= std::pair(tap, block.column);
      });
      for (; sweep != sweeps_.end() && sweep->tap == tap && sweep->position < end; ++sweep) {
        const Index last = std::min(sweep->position + sweep->length, end);
        for (Index position = std::max(sweep->position, block.column); position < last; ++position) {
          tile[position - block.column] = plane[sweep->source + (position - sweep->position) * stride_];
        }
      }
    }
  }

  /// Where the planes start that meet for a batch entry, a filter, and a channel of that filter's group.
  Offsets planes_of(Index entry, Index filter, Index member) const {
    const Index channel = filter / group_filters_ * group_channels_ + member;
    return {(entry * channels_ + channel) * plane_.image, (filter * group_channels_ + member) * plane_.weight,
            (entry * filters_ + filter) * plane_.response};
  }

  std::vector<Sweep> sweeps_;  // by tap, then by position
  Index stride_;
  Index batch_, channels_, filters_;
  Index group_channels_, group_filters_;
  ConvolutionTensors<Index> plane_;
};

inline Arrays evaluate(const Convolution& op, const Call& call) {
  const Convolver convolver(op.window, op.tensors(call.dims(0), call.dims(1), call.result().dims));
  const double* first = call.reals(0).data();  // sums of bytes are exact in these
  const double* second = call.reals(1).data();
  Reals result = op.pass == Convolution::Pass::fprop ? convolver.fprop(first, second) : Reals(call.result().elements());
  if (op.pass == Convolution::Pass::dgrad) convolver.dgrad(first, second, result.data());
  if (op.pass == Convolution::Pass::wgrad) convolver.wgrad(first, second, result.data());
  return is_float(call.compute()) ? results(std::move(result)) : results(stored_as<std::int64_t>(i64, result));
}

}  // namespace weft::detail::cpu
