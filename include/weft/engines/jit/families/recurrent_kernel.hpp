// The device code that walks one recurrent layer through all its steps, in a single launch.
//
// A group is a tile of sequences in one direction, and needs nothing from other groups. Its blocks, the peers, divide
// the hidden units among them. After each step they exchange the new state through the workspace, and count themselves
// in. A warp multiplies the state by the weights of eight units, over its share of the state's columns. Where these
// weights fit its registers, it reads them only once.
#pragma once

#include <string_view>

namespace weft::detail::jit {

/// What the functions that reach the operands build on.
inline constexpr std::string_view recurrent_declarations = R"cuda(

using T = $compute;
using Element = $element;

enum Cell { rnn_tanh, rnn_relu, lstm, gru };
constexpr Cell cell = $cell;
constexpr bool has_tensor_cores = $has_tensor_cores, is_resident = $is_resident;
constexpr Index steps = $steps, batch = $batch, hidden = $hidden, tiles = $tiles, peers = $peers, passes = $passes;
constexpr int gates = $gates, rows = $rows, teams = $teams, splits = $splits, share = $share, depth = $depth;

// A chunk is 64 bytes of a row, of which each of four neighbouring lanes has a vector.
constexpr int width = 16 / sizeof(Element), chunk_size = 4 * width;
using Vector = Packed<Element, width, 16>;

// A vector of a row of weights, with zeros past the row's end.
template <Index Stride, bool IsPacked>
DEVICE Vector row_vector(const Element* row, Index column) {
  Vector vector = {};
  const int lanes = lanes_at<hidden, width, u64(splits) * share * chunk_size>(column);
  if constexpr (IsPacked) load<normal, hidden % width != 0>(vector, row + column, lanes);
  else EACH(e, width) if (e < lanes) vector.set(e, row[(column + e) * Stride]);
  return vector;
}
)cuda";

inline constexpr std::string_view recurrent_walk = R"cuda(

constexpr int block_threads = 32 * teams * splits, units = 8 * teams;  // in one pass of a block
constexpr int slots = (rows * units + block_threads - 1) / block_threads;
constexpr u64 tile_elements = u64(splits) * share * rows * chunk_size;

// A group's part of the workspace.
struct Group {
  u64* arrivals;
  Element* states;  // [2, chunks, rows, chunk_size]: steps read and write the two by turns
  T* carried;       // [rows, hidden]: an LSTM's cell state, or a GRU's hidden state before it is rounded
  int way;
  Index first_sequence;

  DEVICE Group(const Arguments& at, Index index) : way(index / tiles), first_sequence(index % tiles * rows) {
    char* const start = at.workspace + u64(index) * $group_bytes;
    arrivals = reinterpret_cast<u64*>(start);
    states = reinterpret_cast<Element*>(start + $counter_bytes);
    carried = reinterpret_cast<T*>(states + 2 * tile_elements);
  }

  DEVICE Element* state_before(Index step, int row, Index unit) const {
    return states + step % 2 * tile_elements + (u64(unit / chunk_size) * rows + row) * chunk_size + unit % chunk_size;
  }
};

// Fills one element of a group's states, padding included. A sequence of no steps ends as it starts.
DEVICE void start(const Arguments& at, u64 index) {
  if (index >= $groups * tile_elements) return;
  const Group group(at, index / tile_elements);
  const int row = index % tile_elements / (tile_elements / rows);
  const Index sequence = group.first_sequence + row, unit = index % (tile_elements / rows);
  if (index % tile_elements == 0) *group.arrivals = 0;
  T state = 0;
  if (sequence < batch && unit < hidden) {
    state = initial_hidden(at, group.way, sequence, unit);
    const T carried = cell == lstm ? initial_cell(at, group.way, sequence, unit) : state;
    group.carried[u64(row) * hidden + unit] = carried;
    set_final_hidden(at, group.way, sequence, unit, state);
    set_final_cell(at, group.way, sequence, unit, carried);
  }
  EACH(step, 2) *group.state_before(step, row, unit) = to<Element>(state);
}

// A thread's vectors of one chunk: of the weights of its unit, and of the state. For tensor cores a lane has every
// eighth row of the state, and otherwise all.
constexpr int own_rows = has_tensor_cores ? rows / 8 : rows;
struct Weights { Vector gate[gates]; };
struct States { Vector row[own_rows]; };

// The spare columns spread the rows over the banks.
alignas(16) SHARED T partial_sums[splits][rows][gates * units + 8];

DEVICE int own_split() { return thread_index() / 32 / teams; }
DEVICE int own_team() { return thread_index() / 32 % teams; }
DEVICE int own_quad() { return thread_index() % 32 / 4; }
DEVICE Index own_column(int chunk) {
  return (Index(own_split()) * share + chunk) * chunk_size + thread_index() % 4 * width;
}

// The units past the last repeat it, and their sums are not used.
DEVICE Weights read_weights(const Arguments& at, int way, Index first_unit, int chunk) {
  const Index unit = minimum(first_unit + own_team() * 8 + own_quad(), hidden - 1);
  Weights weights;
  EACH(g, gates) weights.gate[g] = weight_vector(at, way, g * hidden + unit, own_column(chunk));
  return weights;
}

DEVICE States read_states(const Group& group, Index step, int chunk) {
  const Element* const first = group.state_before(step, has_tensor_cores ? own_quad() : 0, own_column(0));
  States states;
  EACH(r, own_rows) {
    load<normal, false>(states.row[r], first + (u64(chunk) * rows + r * (rows / own_rows)) * chunk_size, width);
  }
  return states;
}

template <bool OnTensorCores>
struct Sums;

// A sum may take its terms in any order, so the words of both factors go to the tensor cores as they were loaded.
template <>
struct Sums<true> {
  f32 tile[(rows + 15) / 16][gates][4] = {};

  DEVICE void add(const States& states, const Weights& weights) {
    EACH(half, 2) EACH(m, rows / 16) EACH(g, gates) {
      const u32* const upper = states.row[2 * m].words + 2 * half;
      const u32* const lower = states.row[2 * m + 1].words + 2 * half;
      const u32 left[] = {upper[0], lower[0], upper[1], lower[1]};
      mma_m16n8k16<same<Element, bf16>>(tile[m][g], left, weights.gate[g].words + 2 * half);
    }
  }

  DEVICE void publish() {
    const int column = own_team() * 8 + thread_index() % 4 * 2;
    EACH(m, rows / 16) EACH(g, gates) EACH(i, 4) {
      partial_sums[own_split()][m * 16 + i / 2 * 8 + own_quad()][g * units + column + i % 2] = tile[m][g][i];
    }
  }
};

template <>
struct Sums<false> {
  T sum[own_rows][gates] = {};

  DEVICE void add(const States& states, const Weights& weights) {
    EACH(e, width) EACH(r, own_rows) EACH(g, gates) sum[r][g] += to<T>(states.row[r][e]) * to<T>(weights.gate[g][e]);
  }

  DEVICE void publish() {
    EACH(r, own_rows) EACH(g, gates) {
      EACH(bit, 2) sum[r][g] += shuffle_xor(sum[r][g], 1 << bit);
      if (thread_index() % 4 == 0) partial_sums[own_split()][r][g * units + own_team() * 8 + own_quad()] = sum[r][g];
    }
  }
};

using Resident = Weights[is_resident ? share : 1];

// Leaves the products of the state before `step` in `partial_sums`. The loads of `depth` chunks overlap.
DEVICE void multiply(const Arguments& at, const Group& group, Index step, Index first_unit, const Resident& resident) {
  constexpr int unrolled = is_resident ? share / depth : 1;
  Sums<has_tensor_cores> sums;
#pragma unroll unrolled
  for (int first = 0; first < share; first += depth) {
    States states[depth];
    Weights weights[depth];
    EACH(i, depth) {
      states[i] = read_states(group, step, first + i);
      weights[i] = is_resident ? resident[first + i] : read_weights(at, group.way, first_unit, first + i);
    }
    EACH(i, depth) sums.add(states[i], weights[i]);
  }
  sums.publish();
}

// One unit of one sequence. A thread takes `slots` of them through a step.
struct Slot {
  int row, column;  // within the block's pass
  Index length = 0;
  Element outer[gates];  // the input's sums
  T bias[gates];
  T carried;

  DEVICE void locate(const Arguments& at, const Group& group, int index) {
    row = index / units;
    column = index % units;
    if (exists(group, 0)) length = minimum<i64>(maximum<i64>(length_of(at, group.first_sequence + row), 0), steps);
  }

  DEVICE bool exists(const Group& group, Index unit) const {
    return row < rows && group.first_sequence + row < batch && unit < hidden;
  }

  DEVICE Index position(const Group& group, Index step) const {
    return (group.way == 1 || $is_reverse) && step < length ? length - 1 - step : step;
  }

  // Reads all that does not depend on the peers.
  DEVICE void fetch(const Arguments& at, const Group& group, Index step, Index first_unit) {
    const Index unit = first_unit + column;
    if (step >= length || unit >= hidden) return;
    EACH(g, gates) {
      outer[g] = input_sum(at, group.way, position(group, step), group.first_sequence + row, g * hidden + unit);
      bias[g] = hidden_bias(at, group.way, g * hidden + unit);
    }
    if (gates > 1) carried = group.carried[u64(row) * hidden + unit];
  }

  DEVICE T inner(int gate) const {
    T sum = bias[gate];
    EACH(split, splits) sum += partial_sums[split][row][gate * units + column];
    return sum;
  }

  DEVICE T total(int gate) const { return to<T>(outer[gate]) + inner(gate); }

  DEVICE T next_state() {
    if (cell == lstm) {
      carried = $sigmoid(total(1)) * carried + $sigmoid(total(0)) * tanh(total(2));
      return $sigmoid(total(3)) * tanh(carried);
    }
    if (cell == gru) {
      const T kept = $sigmoid(total(1));
      return carried = kept * carried + (1 - kept) * tanh(to<T>(outer[2]) + $sigmoid(total(0)) * inner(2));
    }
    return cell == rnn_relu ? maximum(total(0), T(0)) : tanh(total(0));
  }

  // The state of a sequence that has ended goes stale, which only its own unused sums see.
  DEVICE void advance(const Arguments& at, const Group& group, Index step, Index first_unit) {
    const Index sequence = group.first_sequence + row, unit = first_unit + column;
    if (!exists(group, unit)) return;
    T state = 0;
    if (step < length) {
      state = next_state();
      *group.state_before(step + 1, row, unit) = to<Element>(state);
      if (gates > 1) group.carried[u64(row) * hidden + unit] = carried;
    }
    set_result(at, position(group, step), sequence, group.way * hidden + unit, state);
    if (step + 1 == length) {
      set_final_hidden(at, group.way, sequence, unit, state);
      set_final_cell(at, group.way, sequence, unit, carried);
    }
  }
};

DEVICE void walk(const Arguments& at, Index block) {
  const Group group(at, block / peers);
  const Index own_first_unit = block % peers * passes * units;
  Resident resident;
  if (is_resident) EACH(i, share) resident[i] = read_weights(at, group.way, own_first_unit, i);
  Slot own[slots];
  EACH(i, slots) own[i].locate(at, group, i * block_threads + thread_index());

#pragma unroll 1
  for (Index step = 0; step < steps; ++step) {
#pragma unroll 1
    for (Index pass = 0; pass < passes; ++pass) {
      const Index first_unit = own_first_unit + pass * units;
      EACH(i, slots) own[i].fetch(at, group, step, first_unit);
      if (peers > 1 && pass == 0) await_arrivals(group.arrivals, u64(step) * peers);
      multiply(at, group, step, first_unit, resident);
      barrier();
      EACH(i, slots) own[i].advance(at, group, step, first_unit);
      barrier();
    }
    if (peers > 1) arrive(group.arrivals);
  }
}
)cuda";

}  // namespace weft::detail::jit
