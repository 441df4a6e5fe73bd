// An elementwise section whose inputs and outputs have different innermost axes. Tiles of those inputs are transposed
// in shared memory, so that reads and writes are both coalesced.
#pragma once

#include "weft/device/elementwise/elementwise.cuh"

namespace weft::device {

// The tile of transposed input number `Number`. It is written by columns and read by rows.
template <int Number, class T, int Rows, int Pitch>
struct TransposeTile {
  static constexpr int index = Number;

  T element[Rows][Pitch];

  template <int Width>
  DEVICE void write(u32 row, u32 column, const Lanes<T, Width>& values) {
    EACH(i, Width) element[row + i][column] = values[i];
  }

  template <int Width>
  DEVICE Lanes<T, Width> read(u32 row, u32 column) const {
    Lanes<T, Width> values;
    EACH(i, Width) values[i] = element[row][column + i];
    return values;
  }
};

// Axis `a` is innermost in the outputs, `b` in the transposed inputs, and `plane` counts the rest.
//
// Config: threads, the extent `blocks`, and `A` and `B`, each with an extent `size` and the `tile` along it.
// Reader: a functor of {plane, a, b} that returns those inputs.
// Writer: a functor of {plane, b, a} that is given them, and stores the outputs.
// Tiles:  a TransposeTile for each of them.
template <class Config, class Reader, class Writer, class... Tiles>
struct TiledSection : Config {
  using Index = typename Config::Index;
  using A = typename Config::A;
  using B = typename Config::B;

  // The block's threads pass over the tile at `corner`, with vectors along `Inner`.
  template <class Functor, class Outer, class Inner>
  struct Sweep {
    static constexpr int width = Functor::width, across = Inner::tile / width, vectors = Outer::tile * across;
    static constexpr int slots = (vectors + Config::threads - 1) / Config::threads;

    Point<Index, 3> corner;
    typename Functor::Inputs inputs[slots];

    // These three count within the tile.
    static DEVICE u32 vector(int slot) { return slot * Config::threads + thread_index(); }
    static DEVICE u32 outer(int slot) { return vector(slot) / across; }
    static DEVICE u32 inner(int slot) { return vector(slot) % across * width; }

    template <class Arguments>
    DEVICE VectorAt<Index, 3> locate(const Arguments& at, int slot) const {
      const Point<Index, 3> point = {corner[0], corner[1] + outer(slot), corner[2] + inner(slot)};
      const bool exists = lanes_at<vectors, 1, slots * Config::threads>(vector(slot)) &&
                          Outer::size(at).template lanes_at<1, Outer::tile>(point[1]);
      return {point, exists ? Inner::size(at).template lanes_at<width, Inner::tile>(point[2]) : 0};
    }

    template <class Arguments>
    DEVICE Sweep(const Arguments& at, const Point<Index, 3>& tile_corner) : corner(tile_corner) {
      EACH(slot, slots) {
        const auto [point, lanes] = locate(at, slot);
        inputs[slot] = Functor::load(at, point, lanes);
      }
    }
  };

  template <class Arguments>
  static DEVICE void run(const Arguments& at, Index block) {
    SHARED Tuple<Tiles...> tiles;
    const Index tiles_a = A::size(at).template parts<A::tile>(), tiles_b = B::size(at).template parts<B::tile>();
    const Index a = block % tiles_a * A::tile, b = block / tiles_a % tiles_b * B::tile;
    const Index plane = block / tiles_a / tiles_b;

    using Reading = Sweep<Reader, A, B>;
    const Reading reading(at, {plane, a, b});
    EACH(slot, Reading::slots) {
      const auto [point, lanes] = reading.locate(at, slot);
      if (lanes == 0) continue;
      const auto values = Reader::apply(at, point, lanes, reading.inputs[slot]);
      (get<Tiles::index>(tiles).write(Reading::inner(slot), Reading::outer(slot), get<Tiles::index>(values)), ...);
    }
    barrier();

    using Writing = Sweep<Writer, B, A>;
    const Writing writing(at, {plane, b, a});
    EACH(slot, Writing::slots) {
      const auto [point, lanes] = writing.locate(at, slot);
      if (lanes == 0) continue;
      const auto values = tuple_of(
          get<Tiles::index>(tiles).template read<Writer::width>(Writing::outer(slot), Writing::inner(slot))...);
      Writer::apply(at, point, lanes, writing.inputs[slot], values);
    }
  }
};

}  // namespace weft::device
