// The device code that the tiled attention kernels share: tiles in shared memory, and the two products on them.
//
// A block is 16 x 16 threads. It owns a strip of queries or of keys, and meets the other kind one tile at a time.
// Heads pass through the tiles in pieces, so their size decides neither registers nor shared memory.
#pragma once

#include <string_view>

namespace weft::detail::jit {

/// It goes after the sources of attention_terms.hpp.
inline constexpr std::string_view attention_tiles = R"cuda(

constexpr int tile = side * cells;
constexpr int pieces = 2;  // of `tile` columns each, in a block's part of the result
using Vector = Lanes<T, cells>;

// The spare vector spreads a column over the banks.
struct Tile { Vector row[tile][side + 1]; };
SHARED Tile own_tile, other_tile;

// A thread's cell [i][j] pairs a slot of the block's own strip with one of the other strip.
DEVICE int own_slot(int i) { return i * side + thread_index() / side; }
DEVICE int other_slot(int j) { return j * side + thread_index() % side; }
DEVICE Position own_column(Position first) { return first + thread_index() % side * cells; }

// A thread's share of `tile` columns of a strip. What lies past a length or a head's end is zero, and is not read.
template <auto Locate, class Rows>
struct Piece {
  typename RowOf<Locate>::Raw raw[Rows::count] = {};

  DEVICE Piece(const Arguments& at, const Sequence& s, const Rows& rows, Position first_column) {
    EACH(i, Rows::count) {
      const int slot = own_slot(i);
      if (rows.has(slot)) Locate(at, s, rows.head(slot), rows.position(slot)).read(raw[i], own_column(first_column));
    }
  }

  DEVICE void put(Tile& target) const {
    EACH(i, Rows::count) {
      Vector wide;
      EACH(e, cells) wide.lane[e] = to<T>(raw[i][e]);
      target.row[own_slot(i)][thread_index() % side] = wide;
    }
  }
};

// dots[i][j] += the dot product of the cell's two rows.
template <auto LocateOwn, auto LocateOther, class Own, class Other>
DEVICE void add_dots(T (&dots)[Own::count][cells], const Arguments& at, const Sequence& s, const Own& own,
                     const Other& other) {
  constexpr Position size = RowOf<LocateOwn>::size;
  const int y = own_slot(0), x = other_slot(0);
#pragma unroll 1
  for (Position first = 0; first < size; first += tile) {
    const Piece<LocateOwn, Own> own_piece(at, s, own, first);
    const Piece<LocateOther, Other> other_piece(at, s, other, first);
    barrier();
    own_piece.put(own_tile);
    other_piece.put(other_tile);
    barrier();
    const int vectors = size % tile == 0 || first + tile <= size ? side : (size % tile + cells - 1) / cells;
#pragma unroll 2
    for (int k = 0; k < vectors; ++k) {
      Vector a[Own::count];
      EACH(i, Own::count) a[i] = own_tile.row[i * side + y][k];
      EACH(j, cells) {
        const Vector b = other_tile.row[j * side + x][k];
        EACH(i, Own::count) EACH(e, cells) dots[i][j] += a[i].lane[e] * b.lane[e];
      }
    }
  }
}

// Adds the other strip's rows, times `weights`, to the sums for the own rows, from `first_column` on.
// A weight of zero adds nothing, even if its row holds NaN.
template <auto Locate, int Count, class Other>
DEVICE void add_weighted_rows(Vector (&sums)[Count][pieces], const T (&weights)[Count][cells], const Arguments& at,
                              const Sequence& s, const Other& other, Position first_column) {
  const int y = own_slot(0), x = other_slot(0);
  EACH(piece, pieces) {
    if (piece > 0 && (RowOf<Locate>::size <= piece * tile || first_column + piece * tile >= RowOf<Locate>::size)) break;
    const Piece<Locate, Other> rows(at, s, other, first_column + piece * tile);
    barrier();
    if (piece == 0) EACH(i, Count) EACH(j, cells) {
      own_tile.row[i * side + y][other_slot(j) / cells].lane[x % cells] = weights[i][j];
    }
    rows.put(other_tile);
    barrier();
#pragma unroll 2
    for (int k = 0; k < side; ++k) {
      Vector w[Count];
      EACH(i, Count) w[i] = own_tile.row[i * side + y][k];
      EACH(j, cells) {
        const Vector row = other_tile.row[k * cells + j][x];
        EACH(i, Count) if (w[i].lane[j] != 0) EACH(e, cells) sums[i][piece].lane[e] += w[i].lane[j] * row.lane[e];
      }
    }
  }
}

template <class Target>
DEVICE void write_sums(const Target& row, const Vector (&sums)[pieces], Position first_column, T factor) {
  EACH(piece, pieces) EACH(e, cells) {
    row.write(own_column(first_column + piece * tile) + e, sums[piece].lane[e] * factor);
  }
}

// A score that is minus infinity wherever a length or a mask hides it.
DEVICE Score seen_score(const Arguments& at, const Sequence& s, Index head, Position query, Position key, T dot) {
  const bool is_seen =
      query < s.queries && key < s.keys && shows(at, s, head, query, key, block_at(at, s, head, query, key));
  return is_seen ? score_of(at, s, head, query, key, dot) : Score{T(-infinity())};
}

// Joins over the threads that share own slots.
template <auto Join, int Count>
DEVICE void join_across(Lanes<T, Count>& values) { all_reduce<side, 1, Join>(values, nullptr); }
)cuda";

}  // namespace weft::detail::jit
