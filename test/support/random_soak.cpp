// Graphs in which a step reads, in its epilogue or as its weights, what the step before it has just written.
#include <vector>

#include "support/corpus.hpp"
#include "support/random_graph.hpp"

namespace weft::test {
namespace {

struct SoakShape {
  DataType type;
  Dims input;          ///< [rows, features] or [batch, channels, height, width].
  std::int64_t width;  ///< The features or channels of every layer's result.
};

/// cuDNN's runtime-compiled engines take those whose features are multiples of 8.
const std::vector<SoakShape> soak_shapes = {
    {f16, {252, 768}, 256},      {f16, {128, 1024}, 192},    {bf16, {191, 384}, 128},  {f16, {77, 200}, 72},
    {bf16, {61, 129}, 67},       {f16, {3, 512}, 256},       {f32, {100, 257}, 64},    {f16, {2, 48, 28, 28}, 64},
    {bf16, {1, 64, 15, 13}, 64}, {f16, {3, 24, 13, 11}, 40}, {f32, {2, 13, 9, 7}, 19},
};

class SoakGraph {
 public:
  SoakGraph(TestGraph& graph, const SoakShape& shape, std::uint64_t seed)
      : g_(graph), random_(seed), width_(shape.width), is_image_(shape.input.size() == 4) {
    results_.push_back(g_.input(shape.input, laid_out(), {-2, 2}));
  }

  void grow() {
    results_.push_back(branches(results_.front()));
    for (int layers = random_.pick({1, 1, 2, 2, 3}); layers > 0; --layers) results_.push_back(follow(results_.back()));
    results_.back().set_output();
    if (random_.chance(0.2)) results_[1].set_output();
  }

 private:
  TensorOptions laid_out() const { return is_image_ ? nhwc : TensorOptions{}; }

  /// `w` is [out, in, taps...].
  Tensor apply(const Tensor& x, const Tensor& w) {
    return is_image_ ? g_.conv_fprop(x, w, {.padding = {w.dims().back() / 2}}) : g_.linear(x, w);
  }

  Tensor weights_of(const Tensor& x, std::int64_t taps, bool is_constant) {
    Dims dims = {width_, x.dims()[1]};
    if (is_image_) dims.insert(dims.end(), {taps, taps});
    return weights(g_, dims, laid_out(), is_constant);
  }

  Tensor project(const Tensor& x) {
    const bool is_other_kind = random_.chance(0.3);
    if (is_image_) return apply(x, weights_of(x, is_other_kind ? 3 : 1, random_.chance(0.3)));
    if (is_other_kind) return apply(x, weights_of(x, 1, random_.chance(0.3)));
    return g_.matmul(x, g_.input({x.dims()[1], width_}, {}, weights_for(x.dims()[1])));
  }

  /// Two projections of `x`, one of which goes into the other's epilogue.
  Tensor branches(const Tensor& x) {
    const Tensor left = project(x);
    const Tensor right = project(x);
    const int kind = random_.below(4);
    if (kind == 0) return g_.silu(g_.add(g_.silu(left), right));
    return g_.mul(kind == 1 ? g_.silu(left) : g_.sigmoid(left), right);
  }

  /// One number for each feature.
  Tensor summary(const Tensor& x) {
    return g_.reduce(ReductionMode::max, x, {.axes = is_image_ ? Axes{0, 2, 3} : Axes{0}});
  }

  Tensor attend(const Tensor& q, const Tensor& memory) {
    const Dims dims = {1, 1, q.dims()[0], width_};
    const Tensor keys = g_.reshape(memory, dims);
    return g_.reshape(g_.sdpa(g_.reshape(q, dims), keys, keys, {.causal = true}).o, q.dims());
  }

  /// A layer that reads `last`, and often an earlier result too.
  Tensor follow(const Tensor& last) {
    const Tensor source = results_[random_.below(std::ssize(results_))];
    switch (random_.below(is_image_ ? 7 : 8)) {
      case 0:
        return g_.add(branches(last), last);
      case 1:
        return g_.add(project(source), last);
      case 2:
        return g_.mul(g_.sigmoid(project(source)), last);
      case 3:
        return g_.silu(g_.add(project(last), last));
      case 4: {
        const Tensor bias = summary(last);
        return g_.relu(g_.add(project(source), bias));
      }
      case 5: {
        const Tensor scale = g_.tanh(summary(last));
        return g_.mul(project(source), scale);
      }
      case 6: {
        const Tensor gain = g_.tanh(summary(last));
        return g_.tanh(apply(last, g_.mul(weights_of(last, 1, false), gain)));
      }
      default: {
        const Tensor attended = attend(project(source), last);
        return g_.mul(g_.sigmoid(project(last)), attended);
      }
    }
  }

  TestGraph& g_;
  Random random_;
  std::int64_t width_;
  bool is_image_;
  std::vector<Tensor> results_;  // the input, then that of each layer
};

}  // namespace

Case soak_case(std::uint64_t seed) {
  const SoakShape& shape = soak_shapes[Random(~seed).below(std::ssize(soak_shapes))];
  return {.name = detail::text("soak_", seed),
          .build = [&shape, seed](TestGraph& g) { SoakGraph(g, shape, seed).grow(); },
          .options = {shape.type},
          .size = Size::large,
          .seed = seed,
          .redraw = soak_case};
}

}  // namespace weft::test
