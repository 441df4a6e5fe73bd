// Takes a recurrent layer through all its steps in a single launch. layer.cuh describes Config and Operands.
#pragma once

#include "weft/device/ptx/grid_barrier.cuh"
#include "weft/device/recurrent/cell.cuh"

namespace weft::device {

// Each thread fills one element of a group's states, padding included. A sequence of no steps ends as it starts.
template <class Config, class Operands, int Threads, class Arguments>
DEVICE void initialize_rnn(const Arguments& at) {
  using Index = typename Config::Index;
  using Group = RecurrentGroup<Config>;
  using T = typename Config::T;
  await_earlier_kernels();
  const u64 index = u64(block_index()) * Threads + thread_index();
  if (index >= Config::groups(at) * Group::state_elements) return;
  const Group group(at, index / Group::state_elements);
  const int row = index % Group::state_elements / Group::padded_hidden;
  const Index sequence = group.first_sequence + row, unit = index % Group::padded_hidden;
  if (index % Group::state_elements == 0) *group.arrivals = 0;
  T state = 0;
  if (sequence < Config::batch(at) && unit < Config::hidden) {
    state = Operands::initial_hidden(at, group.direction, sequence, unit);
    const T carried =
        Config::cell == RecurrentCell::lstm ? Operands::initial_cell(at, group.direction, sequence, unit) : state;
    group.carried_at(row, unit) = carried;
    Operands::set_final_hidden(at, group.direction, sequence, unit, state);
    Operands::set_final_cell(at, group.direction, sequence, unit, carried);
  }
  EACH(step, 2) *group.state_before(step, row, unit) = to<typename Config::Element>(state);
}

// After each step the peers exchange the new state through the workspace, and meet at a barrier. So with more than one
// peer the launch must be cooperative.
template <class Config, class Operands, class Arguments>
DEVICE void persistent_rnn(const Arguments& at) {
  using Index = typename Config::Index;
  constexpr Index peers = Config::peers;
  constexpr int threads = 32 * Config::teams * Config::splits, units = GateSums<Config>::units;
  constexpr int slots = (Config::rows * units + threads - 1) / threads;
  await_earlier_kernels();
  SHARED GateSums<Config> sums;
  const RecurrentGroup<Config> group(at, block_index() / peers);
  const Index own_first_unit = block_index() % peers * Config::passes * units;
  const RecurrentProduct<Config, Operands> product(at, group, own_first_unit);
  RecurrentUnit<Config, Operands> own[slots];
  EACH(i, slots) own[i].locate(at, group, i * threads + thread_index());

#pragma unroll 1
  for (Index step = 0; step < Config::steps(at); ++step) {
#pragma unroll 1
    for (Index pass = 0; pass < Config::passes; ++pass) {
      const Index first_unit = own_first_unit + pass * units;
      EACH(i, slots) own[i].load(at, group, step, first_unit);
      if (peers > 1 && pass == 0) await_arrivals(group.arrivals, u64(step) * peers);
      product.multiply(at, group, step, first_unit, sums);
      barrier();
      EACH(i, slots) own[i].advance(at, group, step, first_unit, sums);
      barrier();
    }
    if (peers > 1) arrive(group.arrivals);
  }
}

}  // namespace weft::device
