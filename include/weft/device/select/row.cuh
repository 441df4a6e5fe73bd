// A row that a team passes over several times. Its threads take turns at the vectors. Each keeps its first ones in
// shared memory, and reads the others again.
//
// Shape:    also the extent `columns`, the types T and Stored, the vectors `cached` by a thread, and the `batch` of
//           them that it loads at once.
// Elements: a functor of {row, column} that returns a vector of Stored.
#pragma once

#include "weft/device/select/team.cuh"

namespace weft::device {

template <class Shape, class Elements, class Arguments>
class CachedRow {
 public:
  using Team = RowTeam<Shape>;
  using Index = typename Shape::Index;
  using T = typename Shape::T;
  static constexpr int width = Elements::width;
  using Vector = Lanes<typename Shape::Stored, width>;

  struct Storage {
    Vector cache[Shape::cached][Shape::threads];
  };

  DEVICE CachedRow(const Arguments& at, Storage& storage) : at_(at), storage_(storage) {}

  // The first pass. It calls `visit(value, column)`.
  template <class Visit>
  DEVICE void load(const Visit& visit) {
    constexpr int batch = Shape::batch;
    for (u32 first = 0; column_of(first) < Shape::columns(at_); first += batch) {
      typename Elements::Inputs inputs[batch];
      EACH(index, batch) {
        const u32 column = column_of(first + index);
        inputs[index] = Elements::load(at_, {Team::row(), column}, lanes_of(column));
      }
      EACH(index, batch) {
        const u32 slot = first + index, column = column_of(slot);
        const int lanes = lanes_of(column);
        const Vector vector = Elements::apply(at_, {Team::row(), column}, lanes, inputs[index]).first;
        if (slot < Shape::cached) storage_.cache[slot][thread_index()] = vector;
        EACH(i, width) {
          if (i < lanes) visit(to<T>(vector[i]), column + i);
        }
      }
    }
  }

  // A later pass, which calls `visit(values, column, lanes)`.
  template <class Visit>
  DEVICE void for_each_vector(const Visit& visit) const {
#pragma unroll 1
    for (u32 slot = 0, column = column_of(0); column < Shape::columns(at_); ++slot, column += stride) {
      const int lanes = Shape::columns(at_).template lanes_at<width, width>(column);
      Vector vector;
      if (slot < Shape::cached) {
        vector = storage_.cache[slot][thread_index()];
      } else {
        vector = evaluate<Elements>(at_, Point<Index, 2>{Team::row(), column}, lanes).first;
      }
      Lanes<T, width> values;
      EACH(i, width) values[i] = to<T>(vector[i]);
      visit(values, column, lanes);
    }
  }

  // The same with `visit(value, column)`.
  template <class Visit>
  DEVICE void for_each(const Visit& visit) const {
    for_each_vector([&](const Lanes<T, width>& values, u32 column, int lanes) {
      EACH(i, width) {
        if (i < lanes) visit(values[i], column + i);
      }
    });
  }

 private:
  static constexpr u32 stride = Team::cluster * Team::threads * width;

  static DEVICE u32 column_of(u32 slot) {
    return slot * stride + (Team::block() * Team::threads + thread_index()) * width;
  }
  DEVICE int lanes_of(u32 column) const {
    return column < Shape::columns(at_) ? Shape::columns(at_).template lanes_at<width, width>(column) : 0;
  }

  const Arguments& at_;
  Storage& storage_;
};

}  // namespace weft::device
