// A random graph in the making: the float tensors that later ops may read, and what is known of their values.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "support/case.hpp"
#include "support/random.hpp"

namespace weft::test {

/// Roots are correctly rounded everywhere, which other powers are not.
inline double root(std::int64_t count) { return std::sqrt(static_cast<double>(count)); }

struct Item {
  Tensor tensor;
  double bound = 1;       ///< An estimate of the largest magnitude.
  bool is_exact = false;  ///< Every plan has to arrive at the same bits.
  bool is_updatable = false;
};

class Sketch {
 public:
  /// No op is given a result of many more elements than this.
  static constexpr std::int64_t most_elements = 6000;

  Sketch(TestGraph& graph, std::uint64_t seed);

  /// A size for a new axis, as large as `most_elements` allows beside `others` elements.
  std::int64_t size(std::int64_t others);

  /// A new input. Outside friendly graphs its type, strides and alignment are often unusual.
  Item input(const Dims& dims, Hint hint = {});

  /// An input that may be a constant, with magnitudes up to `bound`.
  Tensor parameter(const Dims& dims, double bound = 1);
  Tensor positive_parameter(const Dims& dims);
  bool wants_constant() { return has_constants_ && random.chance(0.9); }

  /// A parameter under which a sum of `fan_in` products keeps the magnitude of its data.
  Tensor weights(const Dims& dims, std::int64_t fan_in) { return parameter(dims, 1.7 / root(fan_in)); }

  /// `value` as a number, or in a one-element tensor on the device or the host.
  Operand scalar(double value, DataType type = f32);

  /// For a norm: large enough that nearly equal values do not have their rounding errors blown up.
  Operand epsilon() { return scalar(random.pick({0.02, 0.1})); }

  /// Something to work on: mostly the newest item, else an older one, which makes a branch.
  Item pick();

  /// An item other than `x` that broadcasts to it, or a new input that does.
  Item partner(const Item& x, bool must_be_exact = false);

  /// An item other than `x` that has its dims, or a new input that does.
  Item peer(const Item& x);

  /// `x` if ops with steps may read it, else a new input of its dims.
  Item exact_like(const Item& x) { return x.is_exact ? x : input(x.tensor.dims(), {-1, 1, 0.125}); }

  /// `x` if its rank is from `lowest` to `highest`, else a reshape of it that has such a rank.
  Item with_rank(const Item& x, int lowest, int highest);

  /// Random dims of the given rank that hold `elements` elements.
  Dims factorized(std::int64_t elements, int rank);
  Axes permutation(int rank);

  /// Some of the axes of `x` that have more than one position: mostly the last alone. Empty if there are none.
  Axes long_axes(const Tensor& x);

  PoolingOptions pooling_of(const Tensor& x);

  /// A function of `x` that lies in [least, least + 1].
  Tensor made_positive(const Tensor& x, double least = 0.5) { return g.add(g.sigmoid(x), least); }

  /// Offers `item` to later ops, scaled down first if it has grown large.
  void keep(Item item);

  /// Withdraws an item whose memory an update has taken.
  void forget(const Tensor& tensor);

  /// Makes outputs of the results that nothing reads, and of a few others.
  void finish();

  TestGraph& g;
  Random random;
  /// Sizes are multiples of 8 and tensors are dense, which is what reaches the libraries and the vectorised kernels.
  const bool is_friendly = random.chance(0.45);

 private:
  Item source();
  TensorOptions storage(const Dims& dims, DataType type, bool may_repeat);
  DataType any_float() { return random.pick({f16, f16, bf16, f32, f32, f32, f64}); }

  const bool has_constants_ = random.chance(0.25);
  const Layout layout_ = random.chance(0.6) ? channels_last : row_major;
  std::vector<Item> items_;
};

}  // namespace weft::test
