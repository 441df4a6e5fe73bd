// A store for results whose rows start anywhere, as the logits of an odd vocabulary do.
#pragma once

#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// The functor returns one 16-bit output. A warp stages each row of a panel as far past a multiple of 16 bytes as it
// lies in the result. Eight threads then copy its whole vectors, and the elements before and after those.
//
// Output: T, and `address(at, batch, m, n)`.
template <class Problem, class Config, class Output>
class RealigningStore {
  using Index = typename Problem::Index;
  using T = typename Output::T;
  static constexpr u32 pitch = Config::panel + 8;

 public:
  static constexpr int bytes_per_warp = 2 * 16 * Config::panel * sizeof(T);  // so that the ring behind stays aligned

  DEVICE explicit RealigningStore(char* buffer) : rows_(reinterpret_cast<T*>(buffer)) {}

  template <class Wide>
  static DEVICE u32 encode(const Tuple<Lanes<Wide, 2>>& results) {
    return encode_halves<T>(results.first);
  }

  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    if (corner[2] >= Problem::n(at)) return;
    const u32 lane = thread_index() % 32, count = minimum(Index(Problem::n(at) - corner[2]), Index(Config::panel));
    const auto start_of = [&](u32 row) { return Output::address(at, corner[0], corner[1] + row, corner[2]); };
    EACH(lower, 2) {
      const u32 row = 8 * lower + lane / 4;
      T* const own = rows_ + row * pitch + shift_of(start_of(row)) + lane % 4 * 2;
      EACH(group, Config::panel / 8)
        EACH(i, 2) own[8 * group + i] = {static_cast<unsigned short>(words[2 * group + lower] >> 16 * i)};
    }
    warp_barrier();
    EACH(pass, 4) {
      const u32 row = 4 * pass + lane / 8, first = shift_of(start_of(row)), end = first + count;
      const u32 head = lane % 8, vector = 8 + 8 * head, tail = end / 8 * 8 + head;
      const bool exists = corner[1] + row < end_m;
      const T* const from = rows_ + row * pitch;
      T* const to = start_of(row) - first;
      const auto whole = *reinterpret_cast<const Lanes<u32, 4>*>(from + minimum(vector, pitch - 8));
      const T before = from[head], after = from[tail];
      if (exists & (vector + 8 <= end)) write_words<normal, 4>(to + vector, whole.lane);
      if (exists & (head >= first) & (head < end)) to[head] = before;
      if (exists & (tail >= 8) & (tail < end)) to[tail] = after;
    }
    warp_barrier();
  }

  DEVICE void drain() {}

 private:
  static DEVICE u32 shift_of(const T* address) { return u32(reinterpret_cast<u64>(address)) / sizeof(T) % 8; }

  T* rows_;
};

}  // namespace weft::device
