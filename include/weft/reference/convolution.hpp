// The three passes sum the same products of an image, a weight and a response, each into another of the three.
#pragma once

#include <utility>
#include <vector>

#include "weft/ops/convolution.hpp"
#include "weft/reference/call.hpp"
#include "weft/reference/window.hpp"

namespace weft::detail::cpu {

/// Each task fills one plane of the result, so that no two write the same element.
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
        plane_{plane_size(dims.image), plane_size(dims.weight), plane_size(dims.response)} {}

  void fprop(const double* image, const double* weight, double* response) const {
    for_each_task(batch_ * filters_, group_channels_ * plane_.weight * plane_.response, [&](Index task) {
      for (Index member = 0; member < group_channels_; ++member) {
        const Offsets at = planes_of(task / filters_, task % filters_, member);
        for (const Sweep& sweep : sweeps_) {
          const double tap = weight[at.weight + sweep.tap];
          const double* from = image + at.image + sweep.source;
          double* to = response + at.response + sweep.position;
          for (Index i = 0; i < sweep.length; ++i) to[i] += tap * from[i * stride_];
        }
      }
    });
  }

  void dgrad(const double* loss, const double* weight, double* image) const {
    for_each_task(batch_ * channels_, group_filters_ * plane_.weight * plane_.response, [&](Index task) {
      const Index channel = task % channels_;
      const Index first = channel / group_channels_ * group_filters_;
      for (Index filter = first; filter < first + group_filters_; ++filter) {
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

  /// Where the planes start that meet for a batch entry, a filter, and a channel of that filter's group.
  Offsets planes_of(Index entry, Index filter, Index member) const {
    const Index channel = filter / group_filters_ * group_channels_ + member;
    return {(entry * channels_ + channel) * plane_.image, (filter * group_channels_ + member) * plane_.weight,
            (entry * filters_ + filter) * plane_.response};
  }

  std::vector<Sweep> sweeps_;
  Index stride_;
  Index batch_, channels_, filters_;
  Index group_channels_, group_filters_;
  ConvolutionTensors<Index> plane_;
};

inline Arrays evaluate(const Convolution& op, const Call& call) {
  const Convolver convolver(op.window, op.tensors(call.dims(0), call.dims(1), call.result().dims));
  const double* first = call.reals(0).data();  // sums of i8 are exact in these
  const double* second = call.reals(1).data();
  Reals result(call.result().elements());
  if (op.pass == Convolution::Pass::fprop) convolver.fprop(first, second, result.data());
  if (op.pass == Convolution::Pass::dgrad) convolver.dgrad(first, second, result.data());
  if (op.pass == Convolution::Pass::wgrad) convolver.wgrad(first, second, result.data());
  return is_float(call.compute()) ? results(std::move(result)) : results(stored_as<std::int64_t>(i64, result));
}

}  // namespace weft::detail::cpu
