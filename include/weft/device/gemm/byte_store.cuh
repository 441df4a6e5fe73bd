// Stores of 8-bit results. See epilogue.cuh.
#pragma once

#include "weft/device/gemm/epilogue.cuh"
#include "weft/device/quantize/scale.cuh"

namespace weft::device {

// The functor returns one 8-bit output. The four threads of a row trade their pairs, to write whole sectors.
//
// Output: T, and `data(at, point)`, the address of an element.
template <class Problem, class Config, class Output>
class ByteStore {
  using Index = typename Problem::Index;
  using T = typename Output::T;

 public:
  static constexpr int bytes_per_warp = 0;

  DEVICE explicit ByteStore(char*) {}

  template <class Wide>
  static DEVICE u32 encode(const Tuple<Lanes<Wide, 2>>& results) {
    return bit_cast<u8>(to<T>(results.first[0])) | u32(bit_cast<u8>(to<T>(results.first[1]))) << 8;
  }

  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* pairs) {
    EACH(run, Config::panel / 32) {
      u32 words[4];  // each has the pairs of both rows, first by group of 8 columns and then by thread
      EACH(group, 4) words[group] = same_halves(pairs[8 * run + 2 * group], pairs[8 * run + 2 * group + 1], false);
      transpose_among_four(words);
      EACH(lower, 2) {
        const Index m = pair_in_panel(corner, lower)[1], n = corner[2] + 32 * run + thread_index() % 4 * 8;
        const u32 eight[] = {same_halves(words[0], words[1], lower), same_halves(words[2], words[3], lower)};
        if (m < end_m && n < Problem::n(at)) write_words<normal, 2>(Output::data(at, {corner[0], m, n}), &eight[0]);
      }
    }
  }

  DEVICE void drain() {}
};

// The functor returns a value of the 16-bit type `Output::Source`, which is quantized. A panel is one block of each
// row.
//
// Output: also `scale(at, point)`, the address of an element's scale.
template <class Problem, class Config, class Output>
class QuantizingStore : public ByteStore<Problem, Config, Output> {
  using Index = typename Problem::Index;
  using Base = ByteStore<Problem, Config, Output>;
  using Source = typename Output::Source;
  static constexpr int pairs = Config::panel / 4;

 public:
  using Base::Base;

  static DEVICE u32 encode(const Tuple<Lanes<f32, 2>>& results) {
    return encode_pair<Source>(results.first[0], results.first[1]);
  }

  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    const auto element = [&](int pair, int i) { return to<f32>(Packed<Source, 2, 4>{{words[pair]}}[i]); };
    Lanes<f32, 2> amax = {};  // of the upper and the lower row
    EACH(pair, pairs)
      EACH(i, 2) amax[pair % 2] = larger_magnitude(amax[pair % 2], element(pair, i));
    all_reduce<4, 1, larger_magnitude>(amax, nullptr);

    Lanes<f32, 2> factors;
    EACH(lower, 2) {
      const f32 scale = scale_for<typename Output::T>(amax[lower]);
      factors[lower] = 1 / scale;
      const Index m = pair_in_panel(corner, lower)[1];
      if (thread_index() % 4 == 0 && m < end_m && corner[2] < Problem::n(at))
        *Output::scale(at, {corner[0], m, corner[2]}) = scale;
    }
    u32 bytes[pairs];
    EACH(pair, pairs) {
      const f32 factor = factors[pair % 2];
      bytes[pair] = round_pair<typename Output::T>(element(pair, 0) * factor, element(pair, 1) * factor);
    }
    Base::put(at, corner, end_m, &bytes[0]);
  }
};

}  // namespace weft::device
