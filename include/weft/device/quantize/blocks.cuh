// Quantizes the blocks of a row as they are made. Neighbouring threads have the vectors of one block.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/quantize/scale.cuh"

namespace weft::device {

// A functor of {row, column} that stores, in 8 bits, what `Functor` returns in f32. Whole warps call `apply`.
//
// Output: T, `block`, and the addresses `data(at, point)` and `scale(at, point)` of an element and of its scale.
template <class Functor, class Output>
struct Quantizing : Functor {
  template <class Arguments, class Index, class Held, class Given = Tuple<>>
  static DEVICE Tuple<> apply(const Arguments& at, const Point<Index, 2>& point, int lanes, const Held& inputs,
                              const Given& given = {}) {
    using T = typename Output::T;
    constexpr int width = Functor::width;
    const Lanes<f32, width> x = Functor::apply(at, point, lanes, inputs, given).first;
    Lanes<f32, 1> amax = {};
    EACH(i, width) amax[0] = larger_magnitude(amax[0], x[i]);
    all_reduce<Output::block / width, 1, larger_magnitude>(amax, nullptr);

    const f32 scale = scale_for<T>(amax[0]), factor = 1 / scale;
    const auto pair = [&](int i) { return round_pair<T>(x[i] * factor, x[i + 1] * factor); };
    u32 words[width / 4];
    EACH(word, width / 4) words[word] = same_halves(pair(4 * word), pair(4 * word + 2), false);
    if (lanes == 0) return {};
    write_words<normal, width / 4>(Output::data(at, point), &words[0]);
    if (point[1] % Output::block == 0) *Output::scale(at, point) = scale;
    return {};
  }
};

// Config: threads, the `slots` vectors that each takes, and the extents `rows` and `columns`.
template <class Config, class Functor, class Arguments>
DEVICE void quantize_blocks(const Arguments& at) {
  using Index = typename Config::Index;
  await_earlier_kernels();
  const Index across = Config::columns(at) / Functor::width;
  VectorAt<Index, 2> vectors[Config::slots];
  typename Functor::Inputs inputs[Config::slots];
  EACH(slot, Config::slots) {
    const Index index = (Index(block_index()) * Config::slots + slot) * Config::threads + thread_index();
    vectors[slot] = {{index / across, index % across * Functor::width},
                     index / across < Config::rows(at) ? Functor::width : 0};
    inputs[slot] = Functor::load(at, vectors[slot].point, vectors[slot].lanes);
  }
  EACH(slot, Config::slots) Functor::apply(at, vectors[slot].point, vectors[slot].lanes, inputs[slot]);
}

}  // namespace weft::device
