#include "support/sketch.hpp"

#include <algorithm>
#include <utility>

#include "weft/core/overlap.hpp"

namespace weft::test {

using namespace detail;

Sketch::Sketch(TestGraph& graph, std::uint64_t seed) : g(graph), random(seed) { items_.push_back(source()); }

std::int64_t Sketch::size(std::int64_t others) {
  const std::int64_t wanted = is_friendly ? random.pick({8, 16, 16, 32, 32, 64, 128})
                                          : random.pick({1, 2, 3, 4, 5, 6, 7, 8, 11, 13, 17, 24, 33});
  const std::int64_t room = std::max<std::int64_t>(most_elements / others, 1);
  return std::min(wanted, is_friendly && room >= 8 ? room / 8 * 8 : room);
}

Item Sketch::source() {
  Dims dims(is_friendly ? random.pick({2, 3, 4, 4}) : random.pick({1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8}), 1);
  // Channels and rows get the first claim on the elements.
  const int wide = rank(dims) > 3 ? 1 : rank(dims) - 1;
  dims[wide] = std::max<std::int64_t>(size(1), 2);
  for (int axis = rank(dims) - 1; axis >= 0; --axis) {
    if (axis == wide) continue;
    const std::int64_t most = rank(dims) > 5 || (axis == 0 && rank(dims) > 2) ? 3 : rank(dims) > 3 ? 8 : 40;
    dims[axis] = std::min(size(2 * element_count(dims)), most);
  }
  return input(dims);
}

TensorOptions Sketch::storage(const Dims& dims, DataType type, bool may_repeat) {
  TensorOptions options = {.data_type = type, .layout = rank(dims) == 4 || rank(dims) == 5 ? layout_ : row_major};
  const double oddness = is_friendly ? 0.04 : 0.25;
  if (random.chance(oddness)) options.alignment = element_bytes(type) * random.pick({1, 1, 2, 32});
  if (dims.empty() || !random.chance(oddness)) return options;
  const Axes order = random.chance(0.5) ? permutation(rank(dims)) : order_of(options.layout, rank(dims));
  Dims padded = dims;
  const int widened = random.below(rank(dims));
  padded[widened] += random.pick({0, 1, 3, 8});
  Dims strides = dense_strides(padded, order);
  if (random.chance(0.15)) {
    for (std::int64_t& stride : strides) stride *= 2;
  }
  if (may_repeat && dims[widened] < element_count(dims) && random.chance(0.15)) strides[widened] = 0;
  options.stride = strides;
  return options;
}

Item Sketch::input(const Dims& dims, Hint hint) {
  const DataType usual = items_.empty() ? Access::state(g)->options().io_data_type.value_or(any_float())
                                        : items_.back().tensor.data_type();
  const DataType type = random.chance(is_friendly ? 0.03 : 0.12) ? any_float() : usual;
  const bool is_constant = hint.is_constant;
  const Tensor tensor = g.input(dims, storage(dims, type, true), std::move(hint));
  return {tensor, 1, true, !is_constant && !overlaps_itself(dims, tensor.strides())};
}

Tensor Sketch::parameter(const Dims& dims, double bound) {
  return input(dims, {.low = -bound, .high = bound, .is_constant = wants_constant()}).tensor;
}

Tensor Sketch::positive_parameter(const Dims& dims) {
  return input(dims, {.low = 0.5, .high = 1.5, .is_constant = wants_constant()}).tensor;
}

Operand Sketch::scalar(double value, DataType type) {
  if (random.chance(0.65)) return is_float(type) ? Operand(value) : Operand(static_cast<std::int64_t>(value));
  const Hint hint = {
      .values = {value}, .is_constant = has_constants_ && random.chance(0.3), .on_host = random.chance(0.5)};
  return g.input({}, {type}, hint);
}

Item Sketch::pick() {
  if (random.chance(0.04)) items_.push_back(source());
  const Item newest = items_.back();
  return random.chance(0.72) && newest.tensor.size_in_bytes() > 64 ? newest : items_[random.below(std::ssize(items_))];
}

Item Sketch::partner(const Item& x, bool must_be_exact) {
  const Dims dims = x.tensor.dims();
  std::vector<Item> fitting;
  for (const Item& item : items_) {
    const bool fits = item.tensor != x.tensor && broadcast(dims, item.tensor.dims()) == dims;
    if (fits && (item.is_exact || !must_be_exact)) fitting.push_back(item);
  }
  if (!fitting.empty() && random.chance(0.6)) return fitting[random.below(std::ssize(fitting))];
  if (random.chance(0.5)) return input(dims);
  Dims smaller(dims.begin() + random.between(0, rank(dims) / 2), dims.end());
  for (std::int64_t& size : smaller) size = random.chance(0.5) ? 1 : size;
  return {parameter(smaller), 1, true};
}

Item Sketch::peer(const Item& x) {
  const Item other = partner(x);
  return other.tensor.dims() == x.tensor.dims() ? other : input(x.tensor.dims());
}

Item Sketch::with_rank(const Item& x, int lowest, int highest) {
  if (x.tensor.rank() >= lowest && x.tensor.rank() <= highest) return x;
  const Dims dims = factorized(element_count(x.tensor.dims()), std::clamp(4, lowest, highest));
  return {g.reshape(x.tensor, dims), x.bound, x.is_exact};
}

Dims Sketch::factorized(std::int64_t elements, int rank) {
  Dims dims(rank, 1);
  for (const int axis : {rank - 1, std::min(1, rank - 1)}) {
    if (!is_friendly || elements % 8 != 0) break;
    dims[axis] *= 8;
    elements /= 8;
  }
  for (std::int64_t factor = 2; elements > 1; ++factor) {
    for (; elements % factor == 0; elements /= factor) dims[random.below(rank)] *= factor;
  }
  return dims;
}

Axes Sketch::permutation(int rank) {
  Axes axes = axis_range(0, rank);
  random.shuffle(axes);
  return axes;
}

Axes Sketch::long_axes(const Tensor& x) {
  Axes axes;
  const bool is_row = random.chance(0.55);
  for (const int axis : is_row ? order_of(row_major, x.rank()) : permutation(x.rank())) {
    if (x.dim(axis) == 1) continue;
    if (is_row || random.chance(0.5)) axes.clear();
    axes.push_back(axis);
  }
  std::sort(axes.begin(), axes.end());
  return axes;
}

PoolingOptions Sketch::pooling_of(const Tensor& x) {
  PoolingOptions options = {.count_padding = random.chance(0.3)};
  for (const std::int64_t size : spatial_dims(x.dims())) {
    options.window.push_back(std::min(size, random.between(2, 3)));
    options.stride.push_back(random.between(1, 2));
    options.padding.push_back(random.between(0, options.window.back() / 2));
    options.dilation.push_back(size > 4 && random.chance(0.1) ? 2 : 1);
  }
  return options;
}

void Sketch::keep(Item item) {
  const Value& value = g.ir()[Access::id(item.tensor)];
  if (value.overwrites == none && value.producer == g.ir().node_count() - 1 && random.chance(0.03)) {
    item.tensor.set_data_type(any_float());
    item.is_exact = false;
  }
  if (item.bound > 8) {
    double factor = 1;
    while (item.bound * factor > 4) factor /= 2;
    item = {g.mul(item.tensor, factor), item.bound * factor};
  }
  items_.push_back(std::move(item));
}

void Sketch::forget(const Tensor& tensor) {
  std::erase_if(items_, [&](const Item& item) { return item.tensor == tensor; });
}

void Sketch::finish() {
  const std::vector<std::vector<NodeId>> readers = readers_of(g.ir());
  bool has_result = false;
  for (auto item = items_.rbegin(); item != items_.rend(); ++item) {
    const ValueId id = Access::id(item->tensor);
    if (g.ir()[id].is_input() || g.ir()[id].overwrites != none) continue;
    const double odds = readers[id].empty() ? 0.95 : 0.08;
    if (!has_result || random.chance(odds)) item->tensor.set_output();
    has_result = true;
  }
  for (const Tensor& output : g.outputs()) {
    const TensorOptions options = storage(output.dims(), output.data_type(), false);
    output.set_alignment(options.alignment);
    if (options.stride.rank() > 0) output.set_stride(options.stride);
  }
}

}  // namespace weft::test
