#include <algorithm>
#include <vector>

#include "support/corpus.hpp"
#include "support/random_moves.hpp"

namespace weft::test {

using namespace detail;

namespace {

constexpr std::initializer_list<BlockFormat> block_formats = {BlockFormat::mxfp8, BlockFormat::nvfp4, BlockFormat::int4,
                                                              BlockFormat::mxfp4};

/// Some groups are empty, and the counts may add up to fewer rows than there are, or to more.
Tensor group_sizes(Sketch& s, std::int64_t rows, std::int64_t groups) {
  Hint hint;
  for (std::int64_t group = 0; group < groups; ++group) {
    hint.values.push_back(s.random.chance(0.2) ? 0 : s.random.below(2 * ceil_div(rows, groups) + 1));
  }
  hint.values.front() += 1;
  return s.g.input({groups}, {s.random.pick({i32, i64})}, hint);
}

void gated(Sketch& s, const Item& x) {
  if (x.tensor.rank() == 0 || x.tensor.dim(-1) % 2 != 0) return s.keep({s.g.squared_relu(x.tensor), x.bound * x.bound});
  s.keep({s.random.chance(0.6) ? s.g.swiglu(x.tensor) : s.g.glu(x.tensor), x.bound * x.bound});
}

void hadamard(Sketch& s, const Item& x) {
  const std::int64_t size = s.random.pick({2, 4});
  if (x.tensor.rank() == 0 || x.tensor.dim(-1) % size != 0) return;
  s.keep({s.g.hadamard(x.tensor, size), 1.4 * x.bound});
}

void grouped_product(Sketch& s, const Item& given) {
  Item x = s.with_rank(given, 2, 2);
  const std::int64_t rows = x.tensor.dim(0);
  const std::int64_t inner = x.tensor.dim(1);
  const std::int64_t groups = s.random.between(1, 4);
  const std::int64_t width = width_after(s, x.tensor);
  const Tensor counts = group_sizes(s, rows, groups);
  if (s.random.chance(0.3)) x.tensor = s.g.gather(x.tensor, s.g.input({rows}, {i32}, {0, static_cast<double>(rows)}));
  if (s.random.chance(0.2)) {
    return s.keep({s.g.grouped_matmul_wgrad(x.tensor, s.input({rows, width}).tensor, counts), x.bound * root(rows)});
  }
  Item y = {{}, 1.4 * x.bound};
  if (s.random.chance(0.25)) {
    std::vector<Tensor> each(groups);
    for (Tensor& weight : each) weight = s.weights({inner, width}, inner);
    y.tensor = s.g.grouped_matmul(x.tensor, each, counts);
  } else {
    const Tensor w = s.random.chance(0.5) ? s.weights({groups, inner, width}, inner)
                                          : s.g.transpose(s.weights({groups, width, inner}, inner), {0, 2, 1});
    y.tensor = s.g.grouped_matmul(x.tensor, w, counts);
  }
  if (s.random.chance(0.6)) return s.keep(y);
  y.tensor.set_output(s.random.chance(0.2));
  gated(s, y);
}

void expert_layer(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 2, 2);
  const std::int64_t experts = s.random.between(2, 5);
  const std::int64_t width = x.tensor.dim(1);
  const std::int64_t hidden = width_after(s, x.tensor);
  const MixtureOfExpertsOptions options = {s.random.between(1, 2), ExpertActivation(s.random.below(3))};
  const std::int64_t parts = options.activation == ExpertActivation::squared_relu ? 1 : 2;
  const Tensor scores = s.input({x.tensor.dim(0), experts}).tensor;
  const Tensor up = s.weights({experts, parts * hidden, width}, width);
  const Tensor down = s.weights({experts, width, hidden}, hidden);
  s.keep({s.g.mixture_of_experts(x.tensor, scores, up, down, options), x.bound * x.bound});
}

void quantized_layer(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 2, 4);
  const DataType type = s.random.pick({i8, i8, f8_e4m3, f8_e5m2});
  const std::int64_t inner = x.tensor.dim(-1);
  const std::int64_t width = width_after(s, x.tensor);
  const Tensor codes = s.g.input({width, inner}, {type}, {.low = -100, .high = 100, .is_constant = s.wants_constant()});
  const double unit = 0.017 / root(inner);
  const Tensor w = s.random.chance(0.5)
                       ? s.g.dequantize(codes, s.scalar(unit))
                       : s.g.dequantize(codes, s.g.input({width}, {f32}, {unit / 2, unit}), {.axis = 0});
  const double way = s.random.unit();
  if (way < 0.3) return s.keep({s.g.linear(x.tensor, w), 1.4 * x.bound});
  if (way < 0.5) {
    const Dims block = way < 0.4 ? Dims{} : Dims{32};
    const auto [data, scales] = s.g.dynamic_quantize(s.exact_like(x).tensor, type, {.block = block});
    return s.keep({s.g.linear(s.g.dequantize(data, scales, {.block = block}), w), 3});
  }
  const Operand scale = s.scalar(0x1p-6);
  const Tensor narrow = s.g.quantize(s.exact_like(x).tensor, scale, type).set_output(s.random.chance(0.2));
  s.keep({s.g.linear(s.g.dequantize(narrow, scale), w), 3});
}

/// Rows of whole blocks, from the elements of `given`.
Item in_blocks(Sketch& s, const Item& given, std::int64_t block) {
  if (elements(given.tensor) % block != 0) return s.input({s.size(block), block});
  if (given.tensor.dim(-1) % block == 0) return given;
  const std::int64_t row = elements(given.tensor) % (2 * block) == 0 ? 2 * block : block;
  return {s.g.reshape(given.tensor, {-1, row}), given.bound, given.is_exact};
}

void block_scaled_layer(Sketch& s, const Item& given) {
  const BlockFormat format = s.random.pick(block_formats);
  Item x = in_blocks(s, given, info(format).block_size);
  if (s.random.chance(0.35)) {
    const auto [data, scales] = s.g.block_quantize(s.exact_like(x).tensor, format);
    if (s.random.chance(0.3)) set_outputs({data, scales});
    x = {s.g.block_dequantize(data, scales, format), std::max(x.bound, 1.0)};
    if (s.random.chance(0.5)) return s.keep(x);
  }
  const Dims dims = {width_after(s, x.tensor), x.tensor.dim(-1)};
  s.keep({s.g.linear(x.tensor, packed_weights(s.g, dims, format, s.wants_constant())), x.bound * root(dims[1]) / 4});
}

void flex_attention(Sketch& s, const Item& given) {
  const Item q = s.with_rank(given, 4, 4);
  Dims dims = q.tensor.dims();
  dims[2] = keys_for(s, q.tensor);
  const Tensor k = s.input(dims).tensor;
  const Tensor v = s.input(dims).tensor;
  if (s.random.chance(0.25)) return s.keep({s.g.hstu_attention(q.tensor, k, v, {.causal = true}), q.bound});
  const Tensor table = s.g.tanh(s.parameter({dims[1], dims[2]}));
  SdpaOptions options = {.score_mod = [=](ScoreGraph& f) { return f.add(f.score, f.load(table, {f.head, f.key})); }};
  if (s.random.chance(0.5)) {
    options.block_size_q = s.random.pick({1, 4, 64});
    options.block_size_kv = s.random.pick({3, 8, 64});
    const Dims blocks = {1, dims[1], ceil_div(q.tensor.dim(2), options.block_size_q),
                         ceil_div(dims[2], options.block_size_kv)};
    options.block_mask = s.g.input(blocks, {boolean}, {.values = {1, 1, 0, 1, 0}});
  }
  s.keep({s.g.sdpa(q.tensor, k, v, options).o, 1});
}

void recurrence(Sketch& s, const Item& given) {
  const Item x = s.with_rank(given, 3, 3);
  const bool batch_first = x.tensor.dim(1) < x.tensor.dim(0);
  const std::int64_t steps = x.tensor.dim(batch_first ? 1 : 0);
  const std::int64_t batch = x.tensor.dim(batch_first ? 0 : 1);
  const std::int64_t hidden = std::min<std::int64_t>(s.size(2 * steps * batch), 32);
  const RecurrentForm form = {RecurrentCell(s.random.below(4)), RecurrentDirection(s.random.below(3))};
  const std::int64_t rows = form.gates() * hidden;
  std::vector<RecurrentWeights> sets(form.directions());
  for (RecurrentWeights& set : sets) {
    set = {s.weights({rows, x.tensor.dim(2)}, x.tensor.dim(2)), s.weights({rows, hidden}, 2 * hidden),
           s.parameter({rows}), s.parameter({rows})};
  }
  const Tensor lengths = s.random.chance(0.3) ? s.g.input({batch}, {i32}, {0, static_cast<double>(steps)}) : Tensor();
  const bool has_relu = form.cell == RecurrentCell::rnn_relu;
  const RnnActivation activation = has_relu ? RnnActivation::relu : RnnActivation::tanh;
  const Tensor y = form.is_lstm() ? s.g.lstm(x.tensor, sets, {form.direction, batch_first, lengths}).y
                   : form.cell == RecurrentCell::gru
                       ? s.g.gru(x.tensor, sets, {form.direction, batch_first, lengths}).y
                       : s.g.rnn(x.tensor, sets, {activation, form.direction, batch_first, lengths}).y;
  s.keep({y, has_relu ? 2 * x.bound + 2 : 1});
}

}  // namespace

std::vector<Move> model_moves() {
  return {{gated, 2},           {hadamard, 2, 22},       {grouped_product, 3, 10}, {expert_layer, 3, 26},
          {quantized_layer, 3}, {block_scaled_layer, 2}, {flex_attention, 2},      {recurrence, 1}};
}

}  // namespace weft::test
