// What a test has to say: a graph, and what its inputs may hold.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "support/random.hpp"
#include "weft/graph.hpp"

namespace weft::test {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

struct Hint {
  /// Values are drawn evenly from this range, and are zero only by a rare rounding. If it is left empty, floats lie in
  /// [-1, 1] and integers in [-9, 9]. Bools are always an even mix.
  double low = 0;
  double high = 0;
  /// If set, floats are multiples of it, so that sums and products of them are exact and comparisons find ties.
  double step = 0;
  /// If given, the values themselves, in row-major order. A short list repeats.
  std::vector<double> values = {};
  /// It is given at compile time.
  bool is_constant = false;
  /// On a GPU, this one-element input or constant is passed in host memory.
  bool on_host = false;
  /// If set, it draws the element at each position in row-major order.
  std::function<double(Random&, std::int64_t position)> draw = {};
  /// At other sizes it has more elements, so even a single one is aligned as declared.
  bool is_ranged = false;
};

/// For variances, and for the operands of log and sqrt.
inline const Hint positive = {.low = 0.5, .high = 2};

/// A graph that also keeps its inputs' hints. An input from `Graph::tensor` gets the default one.
class TestGraph : public Graph {
 public:
  using Graph::Graph;

  /// Declares an input, named "x0", "x1" and so on. Among the arguments of one call, compilers number them differently.
  Tensor input(const Shape& shape, const TensorOptions& options = {}, Hint hint = {}) {
    return set_hint(tensor(detail::text('x', unnamed_++), shape, options), std::move(hint));
  }

  Tensor set_hint(const Tensor& input, Hint hint) {
    hints_[detail::Access::id(input)] = std::move(hint);
    return input;
  }

  Hint hint(const Tensor& tensor) const {
    const auto found = hints_.find(detail::Access::id(tensor));
    return found != hints_.end() ? found->second : Hint{};
  }

  const detail::Ir& ir() const { return detail::Access::state(*this)->ir(); }

 private:
  std::map<detail::ValueId, Hint> hints_;
  int unnamed_ = 0;
};

/// Marks each of `results` as an output.
inline void set_outputs(std::initializer_list<Tensor> results) {
  for (const Tensor& result : results) result.set_output();
}

enum class Size {
  small,  ///< Quick even where each thread of a kernel is emulated on the host.
  large,  ///< Quick on the reference, but too big to emulate.
  huge,   ///< The reference takes seconds, so only the GPU tests run it.
};

struct Case {
  std::string name;
  /// Adds the inputs and ops, and marks the outputs. It may take a plain `Graph&`.
  std::function<void(TestGraph&)> build;
  GraphOptions options = {};
  Size size = Size::small;
  std::uint64_t seed = 0;  ///< Of the inputs' values.
  bool is_exact = false;   ///< Its results get no tolerance: every sum of its data is exact, in any order.
  /// For a random case, what drew it from `seed`. One that needs more than the ceiling on tolerances is drawn again.
  Case (*redraw)(std::uint64_t seed) = nullptr;

  TestGraph graph() const {
    TestGraph built(options);
    build(built);
    return built;
  }
};

}  // namespace weft::test
