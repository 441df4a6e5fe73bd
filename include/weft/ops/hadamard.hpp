// What prepares the result of a grouped matmul for quantization: a rotation that spreads its outliers, and its amax.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string>

#include "weft/ir/composition.hpp"
#include "weft/ops/count_up_to.hpp"
#include "weft/ops/reduction.hpp"

namespace weft {

struct HadamardOptions {
  /// That of the op which yields the result.
  std::string name = {};
};

struct GroupedAmaxOptions {
  /// That of the op which yields the result.
  std::string name = {};
};

namespace detail {

template <class Graph>
class HadamardOps {
  using Mode = PointwiseMode;
  using Where = SourceLocation;

 public:
  /// Multiplies each run of `size` elements of the last axis by Sylvester's Hadamard matrix over sqrt(size). That is
  /// its own inverse, and its own gradient.
  Tensor hadamard(const Tensor& input, std::int64_t size, const HadamardOptions& options = {},
                  Where where = Where::current()) {
    const Composition call(g(), {"hadamard", {"input"}, {}}, {input}, options.name, where);
    const Operands in = call.operands();
    in.require(size > 0 && size <= 1024 && std::has_single_bit(static_cast<std::uint64_t>(size)),
               "the size must be a power of two up to 1024, not ", size);
    in.require(in.floats(0).rank() > 0 && in[0].dim(-1) % size == 0, "the last dim must be a multiple of ", size);
    in.require(!input.shape()[-1].is_ranged(), "the last dim cannot be ranged");

    // The sign at (i, j) is that of the parity of the bits which i and j share.
    const Tensor j = count_up_to(g(), size, input, where);
    const Tensor i = g().reshape(j, {size, 1}, {}, where);
    Tensor shared = g().mul(i, j, {}, where);
    for (std::int64_t bit = 2; bit < size; bit *= 2) {
      const Tensor shifted = g().div(i, bit, {}, where);
      const Tensor both = g().mul(shifted, g().div(j, bit, {}, where), {}, where);
      shared = g().add(shared, both, {}, where);
    }
    const Tensor parity = g().pointwise(Mode::mod, shared, 2, {}, where);
    const Tensor signs = g().sub(1, g().mul(parity, 2, {}, where), {}, where);

    // The matrix takes as much of the scale as it can hold exactly, so that the sums overflow no sooner than the
    // result.
    const double scale = 1 / std::sqrt(static_cast<double>(size));
    const double power = std::ldexp(1.0, std::ilogb(scale));
    const Tensor matrix = g().mul(signs, power, {}, where).set_data_type(input.data_type());
    const Tensor sums = g().matmul(g().reshape(input, {-1, size}, {}, where), matrix, {}, where);
    const Tensor scaled = g().mul(sums, scale / power, {}, where);
    return g().reshape(scaled, input.shape(), {.name = options.name}, where);
  }

  /// The largest magnitude in each group of the rows of input [rows, width], or 0 in an empty one. The groups are
  /// those of `grouped_matmul`.
  Tensor grouped_amax(const Tensor& input, const Tensor& counts, const GroupedAmaxOptions& options = {},
                      Where where = Where::current()) {
    const Composition call(g(), {"grouped_amax", {"input", "counts"}, {}}, {input, counts}, options.name, where);
    const Operands in = call.operands();
    in.require(in.floats(0).rank() == 2, "the input must be [rows, width]");
    in.require(is_index(in[1], 1), "the counts must be i32 or i64 [groups]");
    const auto is_below = [&](const Tensor& a, const Tensor& b) {
      return g().pointwise(Mode::cmp_lt, a, b, {}, where);
    };
    const auto kept = [&](const Tensor& a, const Tensor& mask) {
      return g().pointwise(Mode::binary_select, a, 0, mask, {}, where);
    };
    const Shape column = {counts.shape()[0], 1};
    const Tensor sizes = g().min(g().max(counts, 0, {}, where), max_elements, {}, where).set_data_type(i64);
    const Tensor group = g().pointwise(Mode::gen_index, counts, {}, where);
    const Tensor is_earlier = is_below(g().reshape(group, column, {}, where), group);  // [groups, groups]
    const Tensor earlier = kept(g().reshape(sizes, column, {}, where), is_earlier);
    const Tensor starts = g().reduce(ReductionMode::sum, earlier, {.axes = {0}}, where);

    const Tensor by_row = g().reduce(ReductionMode::amax, input, {.axes = {1}}, where);
    const Tensor place = g().sub(g().pointwise(Mode::gen_index, by_row, {.axis = 0}, where), starts, {}, where);
    const Tensor has_begun = g().pointwise(Mode::cmp_ge, place, 0, {}, where);  // [rows, groups]
    const Tensor members = kept(kept(by_row, has_begun), is_below(place, sizes));
    return g().reduce(ReductionMode::amax, members, {.axes = {0}, .keep_dims = false, .name = options.name}, where);
  }

 private:
  Graph& g() { return static_cast<Graph&>(*this); }
};

}  // namespace detail
}  // namespace weft
