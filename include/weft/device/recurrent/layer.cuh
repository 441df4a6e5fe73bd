// One recurrent layer, as its kernels see it: sizes, operands, and the state in the workspace.
//
// A group is a tile of `rows` sequences in one direction, and needs nothing from other groups. Its blocks, the peers,
// divide the hidden units among them, and each takes its part in `passes`. A block's warps are `teams` across the
// units, eight to each, by `splits` across the state's columns, `share` chunks to each.
//
// Config:   those six, the compute type T, the stored type Element, cell, gates, is_reverse, hidden,
//           the extents `steps`, `batch`, `tiles` and `groups`, has_tensor_cores, is_resident, depth, group_bytes,
//           counter_bytes, and `sigmoid(x)`.
// Operands: input_sum, weight_vector, hidden_bias, initial_hidden, initial_cell, length,
//           set_result, set_final_hidden and set_final_cell.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

enum class RecurrentCell { rnn_tanh, rnn_relu, lstm, gru };

// A chunk is 64 bytes of a row, of which each of four neighbouring lanes has a vector.
template <class Config>
struct RecurrentChunk {
  using Index = typename Config::Index;
  using Element = typename Config::Element;

  static constexpr int width = 16 / sizeof(Element), size = 4 * width;
  using Vector = Packed<Element, width, 16>;

  // A vector of a row of weights, with zeros past the row's end.
  template <Index Stride, bool IsPacked>
  static DEVICE Vector read(const Element* row, Index column) {
    Vector vector = {};
    const int lanes = lanes_at<Config::hidden, width, u64(Config::splits) * Config::share * size>(column);
    if constexpr (IsPacked) {
      load<normal, Config::hidden % width != 0>(vector, row + column, lanes);
    } else {
      EACH(i, width) {
        if (i < lanes) vector.set(i, row[(column + i) * Stride]);
      }
    }
    return vector;
  }
};

// A group's part of the workspace.
template <class Config>
struct RecurrentGroup {
  using Index = typename Config::Index;
  using Element = typename Config::Element;
  using T = typename Config::T;

  static constexpr int chunk_size = RecurrentChunk<Config>::size;
  static constexpr u64 padded_hidden = u64(Config::splits) * Config::share * chunk_size;
  static constexpr u64 state_elements = Config::rows * padded_hidden;

  u64* arrivals;
  Element* states;  // [2, chunks, rows, chunk_size]: steps read and write the two by turns
  T* carried;       // [rows, hidden]: an LSTM's cell state, or a GRU's hidden state before it is rounded
  int direction;
  Index first_sequence;

  template <class Arguments>
  DEVICE RecurrentGroup(const Arguments& at, Index index)
      : direction(index / Config::tiles(at)), first_sequence(index % Config::tiles(at) * Config::rows) {
    char* const start = at.workspace + u64(index) * Config::group_bytes;
    arrivals = reinterpret_cast<u64*>(start);
    states = reinterpret_cast<Element*>(start + Config::counter_bytes);
    carried = reinterpret_cast<T*>(states + 2 * state_elements);
  }

  DEVICE Element* state_before(Index step, int row, Index unit) const {
    return states + step % 2 * state_elements + (u64(unit / chunk_size) * Config::rows + row) * chunk_size +
           unit % chunk_size;
  }

  DEVICE T& carried_at(int row, Index unit) const { return carried[u64(row) * Config::hidden + unit]; }
};

}  // namespace weft::device
