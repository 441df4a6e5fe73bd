// A block's product of a group's state by the hidden weights of one pass.
#pragma once

#include "weft/device/ptx/mma.cuh"
#include "weft/device/recurrent/layer.cuh"

namespace weft::device {

// In shared memory. The spare columns spread the rows over the banks.
template <class Config>
struct alignas(16) GateSums {
  static constexpr int units = 8 * Config::teams;

  typename Config::T partial[Config::splits][Config::rows][Config::gates * units + 8];
};

// A warp multiplies the state by the weights of eight units, over its share of the columns. If the weights are
// resident, it reads them once and keeps them in registers.
template <class Config, class Operands>
class RecurrentProduct {
 public:
  using Index = typename Config::Index;
  using Group = RecurrentGroup<Config>;

  template <class Arguments>
  DEVICE RecurrentProduct(const Arguments& at, const Group& group, Index first_unit) {
    if constexpr (Config::is_resident) {
      EACH(chunk, share) resident_[chunk] = read_weights(at, group.direction, first_unit, chunk);
    }
  }

  // Multiplies the state before `step`. The loads of `depth` chunks overlap.
  template <class Arguments>
  DEVICE void multiply(const Arguments& at, const Group& group, Index step, Index first_unit,
                       GateSums<Config>& result) const {
    Sums sums = {};
#pragma unroll(Config::is_resident ? share / depth : 1)
    for (int first = 0; first < share; first += depth) {
      States states[depth];
      Weights weights[depth];
      EACH(i, depth) {
        states[i] = read_states(group, step, first + i);
        if constexpr (Config::is_resident) {
          weights[i] = resident_[first + i];
        } else {
          weights[i] = read_weights(at, group.direction, first_unit, first + i);
        }
      }
      EACH(i, depth) accumulate(sums, states[i], weights[i]);
    }
    publish(sums, result);
  }

 private:
  using T = typename Config::T;
  using Chunk = RecurrentChunk<Config>;

  static constexpr bool has_tensor_cores = Config::has_tensor_cores;
  static constexpr int rows = Config::rows, gates = Config::gates, share = Config::share, depth = Config::depth;
  static constexpr int units = GateSums<Config>::units;

  // For tensor cores a lane has every eighth row of the state, and otherwise all.
  static constexpr int own_rows = has_tensor_cores ? rows / 8 : rows;

  // A thread's vectors of one chunk.
  struct Weights {
    typename Chunk::Vector gate[gates];
  };
  struct States {
    typename Chunk::Vector row[own_rows];
  };

  using Sums = Conditional<has_tensor_cores, f32[(rows + 15) / 16][gates][4], T[rows][gates]>;

  static DEVICE int own_split() { return thread_index() / 32 / Config::teams; }
  static DEVICE int own_team() { return thread_index() / 32 % Config::teams; }
  static DEVICE int own_quad() { return thread_index() % 32 / 4; }
  static DEVICE Index own_column(int chunk) {
    return (Index(own_split()) * share + chunk) * Chunk::size + thread_index() % 4 * Chunk::width;
  }

  // The units past the last repeat it, and their sums are not used.
  template <class Arguments>
  static DEVICE Weights read_weights(const Arguments& at, int direction, Index first_unit, int chunk) {
    const Index unit = minimum(first_unit + own_team() * 8 + own_quad(), Config::hidden - 1);
    Weights weights;
    EACH(g, gates) {
      weights.gate[g] = Operands::weight_vector(at, direction, g * Config::hidden + unit, own_column(chunk));
    }
    return weights;
  }

  static DEVICE States read_states(const Group& group, Index step, int chunk) {
    const auto* const first = group.state_before(step, has_tensor_cores ? own_quad() : 0, own_column(0));
    States states;
    EACH(r, own_rows) {
      const u64 line = u64(chunk) * rows + r * (rows / own_rows);
      load<normal, false>(states.row[r], first + line * Chunk::size, Chunk::width);
    }
    return states;
  }

  static DEVICE void accumulate(Sums& sums, const States& states, const Weights& weights) {
    if constexpr (has_tensor_cores) {
      // A sum may take its terms in any order, so the words of both factors go to the mma as they were loaded.
      EACH(half, 2) {
        EACH(m, rows / 16) {
          const u32* const upper = states.row[2 * m].words + 2 * half;
          const u32* const lower = states.row[2 * m + 1].words + 2 * half;
          const u32 left[] = {upper[0], lower[0], upper[1], lower[1]};
          EACH(g, gates) {
            mma_m16n8k16<same<typename Config::Element, bf16>>(sums[m][g], left, weights.gate[g].words + 2 * half);
          }
        }
      }
    } else {
      EACH(i, Chunk::width) {
        EACH(r, rows) {
          EACH(g, gates) sums[r][g] += to<T>(states.row[r][i]) * to<T>(weights.gate[g][i]);
        }
      }
    }
  }

  static DEVICE void publish(Sums& sums, GateSums<Config>& result) {
    auto& partial = result.partial[own_split()];
    if constexpr (has_tensor_cores) {
      const int column = own_team() * 8 + thread_index() % 4 * 2;
      EACH(m, rows / 16) {
        EACH(g, gates) {
          EACH(i, 4) partial[m * 16 + i / 2 * 8 + own_quad()][g * units + column + i % 2] = sums[m][g][i];
        }
      }
    } else {
      EACH(r, rows) {
        EACH(g, gates) {
          EACH(bit, 2) sums[r][g] += shuffle_xor(sums[r][g], 1 << bit);
          if (thread_index() % 4 == 0) partial[r][g * units + own_team() * 8 + own_quad()] = sums[r][g];
        }
      }
    }
  }

  Weights resident_[Config::is_resident ? share : 1];
};

}  // namespace weft::device
