// A store for results whose rows start anywhere, as the logits of an odd vocabulary do.
#pragma once

#include "weft/device/gemm/epilogue.cuh"

namespace weft::device {

// The functor returns one 16-bit output. A write to a part of a 32-byte sector costs several whole ones. So a warp
// stages each row of a panel as far into a sector as it lies in the result, and writes the whole sectors. What is left
// over waits for the next panel, and only the two ends of a tile's row go out by elements.
//
// Output: T, and `address(at, batch, m, n)`.
template <class Problem, class Config, class Output>
class RealigningStore {
  using Index = typename Problem::Index;
  using T = typename Output::T;
  using Vector = Lanes<u32, 4>;
  static constexpr u32 sector = 16, panel = Config::panel, pitch = panel + sector;
  static constexpr u32 tile_width = Config::width / Config::sets;

 public:
  static constexpr int bytes_per_warp = 2 * 16 * panel * sizeof(T);  // so that the ring behind stays aligned

  DEVICE explicit RealigningStore(char* buffer) : rows_(reinterpret_cast<T*>(buffer)) {}

  template <class Wide>
  static DEVICE u32 encode(const Tuple<Lanes<Wide, 2>>& results) {
    return encode_halves<T>(results.first);
  }

  // The panels of a row come one after the other.
  template <class Arguments>
  DEVICE void put(const Arguments& at, const Point<Index, 3>& corner, Index end_m, const u32* words) {
    if (corner[2] >= Problem::n(at)) return;
    const u32 lane = thread_index() % 32, count = minimum(Index(Problem::n(at) - corner[2]), Index(panel));
    const bool is_first = corner[2] % tile_width == 0;
    const bool is_last = (corner[2] + panel) % tile_width == 0 || corner[2] + panel >= Problem::n(at);
    const auto row_at = [&](u32 number) {
      T* const start = Output::address(at, corner[0], corner[1] + number, corner[2]);
      const u32 shift = u32(reinterpret_cast<u64>(start)) / sizeof(T) % sector;
      return Row{rows_ + number * pitch, start - shift, shift, is_first ? shift : 0, corner[1] + number < end_m};
    };

    EACH(lower, 2) {
      const Row row = row_at(8 * lower + lane / 4);
      T* const own = row.staged + row.shift + lane % 4 * 2;
      EACH(group, int(panel / 8))
        EACH(i, 2) own[8 * group + i] = {static_cast<unsigned short>(words[2 * group + lower] >> 16 * i)};
    }
    warp_barrier();
    EACH(pass, 16 / rows_at_once) {
      const Row row = row_at(pass * rows_at_once + lane / (panel / 8));
      const u32 place = lane % (panel / 8) * 8, own = place / sector * sector;
      const Vector vector = *reinterpret_cast<const Vector*>(row.staged + place);
      if (row.exists & (own >= row.first) & (own + sector <= row.shift + count))
        write_words<normal, 4>(row.target + place, vector.lane);
    }
    if (is_first)
      EACH(pass, 8) write_part(row_at(2 * pass + lane / sector), count, true);
    if (is_last)
      EACH(pass, 8) write_part(row_at(2 * pass + lane / sector), count, false);

    Vector* const start = reinterpret_cast<Vector*>(rows_ + lane / 2 * pitch) + lane % 2;
    const Vector left_over = start[panel / 8];
    warp_barrier();
    *start = left_over;
    warp_barrier();
  }

  DEVICE void drain() {}

 private:
  static constexpr int rows_at_once = 32 / (panel / 8);

  // Places count from the start of a sector.
  struct Row {
    T* staged;
    T* target;
    u32 shift;  // the place of the panel's first column
    u32 first;  // and of the first that is staged
    bool exists;
  };

  // The sector in which the row starts, or else the one in which it ends, unless it is whole.
  static DEVICE void write_part(const Row& row, u32 count, bool is_start) {
    const u32 end = row.shift + count, own = is_start ? 0 : end / sector * sector;
    const u32 place = own + thread_index() % sector;
    const bool is_own = is_start == (own < row.first);
    const T element = row.staged[place];
    if (row.exists & is_own & (place >= row.first) & (place < end)) row.target[place] = element;
  }

  T* rows_;
};

}  // namespace weft::device
