// The two products of tiled attention, which uses no tensor cores and so takes every type.
//
// A block is 16 x 16 threads. It owns a tile of queries or of keys, the outer rows, and loops over tiles of the other
// kind, the inner rows. Heads pass through shared memory in chunks of columns, so their size decides neither
// registers nor shared memory.
#pragma once

#include "weft/device/attention/score.cuh"

namespace weft::device::attention::tiled {

constexpr int side = 16;
constexpr int result_chunks = 2;  // in a block's part of the result

// The rows of an inner tile, and the columns of a chunk.
template <class T>
constexpr int tile_size = vector_width<T>* side;

template <class T>
using Vector = Lanes<T, vector_width<T>>;

// A thread's element [i][j] of a tile of scores pairs these two rows.
DEVICE int outer_row(int i) { return i * side + thread_index() / side; }
DEVICE int inner_row(int j) { return j * side + thread_index() % side; }

// Where a thread's vector of a chunk starts.
template <class T>
DEVICE u32 thread_column() {
  return thread_index() % side * vector_width<T>;
}

// The blocks among which the columns of a result are divided.
template <class Tensor, class T>
constexpr u64 column_parts = Tensor::size == 0 ? 1 : (Tensor::size - 1) / (result_chunks * tile_size<T>)+1;

template <class T>
struct SharedTiles {
  // The spare vector spreads a column over the banks.
  using Tile = Vector<T>[tile_size<T>][side + 1];

  Tile outer, inner;

  static DEVICE SharedTiles& get() {
    SHARED SharedTiles tiles;
    return tiles;
  }
};

// A thread's share of a chunk, in registers. What lies past a length or a head's end is zero, and is not read.
template <class Tensor, class T, class Rows>
class Chunk {
 public:
  template <class Problem>
  DEVICE Chunk(const Sequence<Problem>& sequence, const Rows& rows, typename Problem::Index first_column) {
    EACH(i, count) {
      const int row = outer_row(i);
      if (rows.has(row)) row_of<Tensor>(sequence, rows, row).read(raw_[i], first_column + thread_column<T>());
    }
  }

  DEVICE void store(typename SharedTiles<T>::Tile& tile) const {
    EACH(i, count) {
      Vector<T> wide;
      EACH(e, vector_width<T>) wide[e] = to<T>(raw_[i][e]);
      tile[outer_row(i)][thread_index() % side] = wide;
    }
  }

 private:
  static constexpr int count = Rows::size / side;

  typename Row<Tensor, T>::Raw raw_[count] = {};
};

// dots[i][j] += the dot product of a row of `Outer` and one of `Inner`.
template <class Outer, class Inner, class Problem, class T, int Count, int Width, class OuterRows, class InnerRows>
DEVICE void add_dots(T (&dots)[Count][Width], const Sequence<Problem>& sequence, const OuterRows& outer,
                     const InnerRows& inner) {
  using Index = typename Problem::Index;
  constexpr Index size = Outer::size, rest = size % tile_size<T>;
  SharedTiles<T>& tiles = SharedTiles<T>::get();
#pragma unroll 1
  for (Index first = 0; first < size; first += tile_size<T>) {
    const Chunk<Outer, T, OuterRows> outer_chunk(sequence, outer, first);
    const Chunk<Inner, T, InnerRows> inner_chunk(sequence, inner, first);
    barrier();
    outer_chunk.store(tiles.outer);
    inner_chunk.store(tiles.inner);
    barrier();
    const int vectors = rest == 0 || first + tile_size<T> <= size ? side : (rest + Width - 1) / Width;
#pragma unroll 2
    for (int k = 0; k < vectors; ++k) {
      Vector<T> a[Count];
      EACH(i, Count) a[i] = tiles.outer[outer_row(i)][k];
      EACH(j, Width) {
        const Vector<T> b = tiles.inner[inner_row(j)][k];
        EACH(i, Count) {
          EACH(e, Width) dots[i][j] += a[i][e] * b[e];
        }
      }
    }
  }
}

// Adds the rows of `Inner`, times `weights`, to the sums of the outer rows, from `first_column` on. A weight of zero
// adds nothing, even if its row holds NaN.
template <class Inner, class Problem, class T, int Count, int Width, class InnerRows>
DEVICE void add_weighted_rows(Vector<T> (&sums)[Count][result_chunks], const T (&weights)[Count][Width],
                              const Sequence<Problem>& sequence, const InnerRows& inner,
                              typename Problem::Index first_column) {
  SharedTiles<T>& tiles = SharedTiles<T>::get();
  EACH(chunk, result_chunks) {
    const u32 offset = chunk * tile_size<T>;
    if (chunk > 0 && (Inner::size <= offset || first_column + offset >= Inner::size)) break;
    const Chunk<Inner, T, InnerRows> rows(sequence, inner, first_column + offset);
    barrier();
    if (chunk == 0) {
      EACH(i, Count) {
        EACH(j, Width) tiles.outer[outer_row(i)][inner_row(j) / Width][inner_row(0) % Width] = weights[i][j];
      }
    }
    rows.store(tiles.inner);
    barrier();
#pragma unroll 2
    for (int k = 0; k < side; ++k) {
      Vector<T> w[Count];
      EACH(i, Count) w[i] = tiles.outer[outer_row(i)][k];
      EACH(j, Width) {
        const Vector<T> row = tiles.inner[k * Width + j][inner_row(0)];
        EACH(i, Count) {
          if (w[i][j] == 0) continue;
          EACH(e, Width) sums[i][chunk][e] += w[i][j] * row[e];
        }
      }
    }
  }
}

template <class Tensor, class T>
DEVICE void write_sums(const Row<Tensor, T>& row, const Vector<T> (&sums)[result_chunks],
                       typename Tensor::Index first_column, T factor) {
  EACH(chunk, result_chunks) {
    EACH(e, vector_width<T>) {
      row.write(first_column + chunk * tile_size<T> + thread_column<T>() + e, sums[chunk][e] * factor);
    }
  }
}

// The tile of `Size` queries that is left of a block's number, and its sequence.
template <class Problem, int Size>
struct QueryTile {
  using Index = typename Problem::Index;
  using Rows = TileRows<Problem, Size, Problem::packed_heads>;

  Sequence<Problem> sequence;
  Rows queries;

  static DEVICE QueryTile of(const typename Problem::Arguments& at, Index block) {
    const Index tiles = (u64(Problem::max_queries(at)) * Rows::heads + Size - 1) / Size;
    const Index tile = tiles - 1 - take_digit(block, tiles);  // under a causal mask the last take longest
    const Index first_head = take_digit(block, Problem::heads / Rows::heads) * Rows::heads;
    const Sequence<Problem> sequence(at, block);
    return {sequence, {first_head, typename Problem::Position(tile) * Size, sequence.queries}};
  }
};

}  // namespace weft::device::attention::tiled
