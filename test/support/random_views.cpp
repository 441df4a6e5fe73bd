#include <algorithm>

#include "support/random_moves.hpp"

namespace weft::test {

using namespace detail;

namespace {

void reshape(Sketch& s, const Item& x) {
  const Dims dims = s.factorized(elements(x.tensor), s.random.pick({1, 2, 2, 3, 3, 4, 4, 4, 5, 8}));
  s.keep({s.g.reshape(x.tensor, dims), x.bound, x.is_exact});
}

void transpose(Sketch& s, const Item& x) {
  s.keep({s.g.transpose(x.tensor, s.permutation(x.tensor.rank())), x.bound, x.is_exact});
}

void slice(Sketch& s, const Item& x) {
  const Axes axes = s.long_axes(x.tensor);
  if (axes.empty()) return;
  const std::int64_t size = x.tensor.dim(axes.front());
  const std::int64_t unit = s.is_friendly && size % 16 == 0 ? 8 : 1;
  const std::int64_t length = unit * s.random.between(ceil_div(size, 2 * unit), size / unit);
  const std::int64_t start = unit * s.random.between(0, (size - length) / unit);
  const SliceOptions options = {.step = unit == 1 && s.random.chance(0.25) ? 2 : 1};
  s.keep({s.g.slice(x.tensor, axes.front(), start, start + length, options), x.bound, x.is_exact});
}

void concat(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0 || 2 * elements(x.tensor) > Sketch::most_elements) return;
  const int axis = s.random.below(x.tensor.rank());
  Item other = s.partner(x);
  if (other.tensor.dims() != x.tensor.dims()) other = {s.g.silu(x.tensor), x.bound};
  std::vector<Tensor> parts = {x.tensor, other.tensor};
  if (s.random.chance(0.3)) parts.push_back(s.input(reduced_dims(x.tensor.dims(), {axis})).tensor);
  s.random.shuffle(parts);
  s.keep({s.g.concat(parts, axis), std::max({x.bound, other.bound, 1.0}), x.is_exact && other.is_exact});
}

void gather(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0) return;
  const int axis = s.random.below(x.tensor.rank());
  const std::int64_t size = x.tensor.dim(axis);
  const auto reach = static_cast<double>(size);
  const Tensor indices = s.g.input({s.random.between(ceil_div(size, 2), size)}, {i32}, {-reach, reach});
  s.keep({s.g.gather(x.tensor, indices, {axis}), x.bound, x.is_exact});
}

void pad(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0 || 4 * elements(x.tensor) > Sketch::most_elements) return;
  const PadOptions options = {.mode = PadMode(s.random.below(4)),
                              .axes = {static_cast<int>(s.random.below(x.tensor.rank()))}};
  s.keep({s.g.pad(x.tensor, {s.random.between(0, 2)}, {1}, options), x.bound, x.is_exact});
}

void resize(Sketch& s, const Item& x) {
  const Tensor image = s.with_rank(x, 3, 5).tensor;
  Dims sizes = spatial_dims(image.dims());
  for (std::int64_t& size : sizes) size = s.random.between(ceil_div(size, 2), size + size / 4);
  s.keep({s.g.resize(image, sizes, {ResizeMode(s.random.below(2)), ResizeCoordinates(s.random.below(3))}), x.bound});
}

/// Only the values, which a rounding moves but little.
void top_k(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0) return;
  const int axis = s.random.below(x.tensor.rank());
  const std::int64_t k = s.random.between(1, x.tensor.dim(axis));
  s.keep({s.g.top_k(x.tensor, k, {axis, s.random.chance(0.5)}).values, x.bound, x.is_exact});
}

void best_position(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0) return;
  const Tensor exact = s.exact_like(x).tensor;
  const ArgmaxOptions options = {.axis = s.random.below(x.tensor.rank()), .keep_dims = true};
  const Tensor position = s.random.chance(0.5) ? s.g.argmax(exact, options) : s.g.argmin(exact, options);
  position.set_output(s.random.chance(0.3));
  s.keep({s.g.add(x.tensor, s.g.pointwise(PointwiseMode::mod, position, 3)), x.bound + 2});
}

void sampling(Sketch& s, const Item& x) {
  const Tensor logits = s.exact_like(x).tensor;
  const SamplingOptions options = {s.scalar(s.random.pick({0.0, 0.5, 1.0})), s.random.below(9),
                                   s.random.pick({1.0, 0.8})};
  s.g.sample(logits, s.random.below(99), 0, options).set_output();
  s.keep({s.g.add(x.tensor, s.g.sampling_probabilities(logits, options)), x.bound + 1});
}

/// It samples only from few rows, since each takes a block.
void choice_of_position(Sketch& s, const Item& x) {
  const bool has_few_rows = x.tensor.rank() > 0 && elements(x.tensor) < 16 * x.tensor.dim(-1);
  (has_few_rows && s.random.chance(0.5) ? sampling : best_position)(s, x);
}

void empty_tensor(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0) return;
  const int axis = s.random.below(x.tensor.rank());
  const Tensor nothing = s.g.gelu(s.g.slice(x.tensor, axis, 1, 1)).set_output(s.random.chance(0.4));
  if (s.random.chance(0.5)) return s.keep({s.g.concat({nothing, x.tensor}, axis), x.bound});
  s.keep({s.g.add(x.tensor, s.g.reduce(ReductionMode::sum, nothing, {.axes = {axis}})), x.bound});
}

void accumulation(Sketch& s, const Item& x) {
  Item target = s.partner(x);
  if (!target.is_updatable || target.tensor.dims() != x.tensor.dims()) target = s.input(x.tensor.dims());
  if (!target.is_updatable) return;
  const Tensor updated =
      s.random.chance(0.7) ? s.g.accumulate(target.tensor, x.tensor) : s.g.assign(target.tensor, x.tensor);
  s.forget(target.tensor);
  s.keep({.tensor = updated, .bound = target.bound + x.bound, .is_updatable = true});
}

void cache_write(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0 || 2 * elements(x.tensor) > Sketch::most_elements) return;
  const int axis = s.random.below(x.tensor.rank());
  Dims dims = x.tensor.dims();
  const std::int64_t spare = s.random.between(1, dims[axis]);
  dims[axis] += spare;
  const Item cache = s.input(dims);
  if (!cache.is_updatable) return;
  const Operand position = axis > 0 && s.random.chance(0.3)
                               ? s.g.input({dims[0]}, {i32}, {-1, static_cast<double>(spare + 1)})
                               : s.scalar(static_cast<double>(s.random.between(0, spare)), i64);
  const Tensor written = s.g.cache_write(cache.tensor, x.tensor, position, {.axis = axis});
  s.keep({.tensor = written, .bound = std::max(x.bound, 1.0), .is_updatable = true});
}

void paged_cache_write(Sketch& s, const Item& given) {
  if (2 * elements(given.tensor) > Sketch::most_elements) return;
  const Item x = s.with_rank(given, 4, 4);
  const std::int64_t page_size = s.random.between(1, x.tensor.dim(2));
  const Dims pages = {x.tensor.dim(0), ceil_div(x.tensor.dim(2), page_size) + 1};
  const Item cache = s.input({element_count(pages), x.tensor.dim(1), page_size, x.tensor.dim(3)});
  if (!cache.is_updatable) return;
  const Axes order = s.permutation(static_cast<int>(element_count(pages)));
  const Tensor table = s.g.input(pages, {i32}, {.values = {order.begin(), order.end()}});
  const Operand position = s.scalar(static_cast<double>(s.random.between(0, page_size)), i32);
  const Tensor written = s.g.paged_cache_write(cache.tensor, x.tensor, table, position);
  s.keep({.tensor = written, .bound = std::max(x.bound, 1.0), .is_updatable = true});
}

}  // namespace

std::vector<Move> view_moves() {
  return {{reshape, 4},          {transpose, 5}, {slice, 4}, {concat, 4}, {empty_tensor, 1}, {accumulation, 2},
          {cache_write, 1},      {gather, 1},    {pad, 1},   {resize, 1}, {top_k, 1},        {choice_of_position, 1},
          {paged_cache_write, 1}};
}

}  // namespace weft::test
