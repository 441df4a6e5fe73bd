// A reduction in one launch, in which each row belongs to one block. See team.cuh for the parameters.
#pragma once

#include "weft/device/reduce/team.cuh"

namespace weft::device {

// A row of one chunk stays in registers: the first pass loads it for all. Each pass reads a longer row again.
//
// Epilogue: a functor of {row, 0} that is given all totals, and stores the outputs with one element for each row.
template <class Config, class Epilogue, class... Passes, class Arguments>
DEVICE void reduce_rows(const Arguments& at) {
  await_earlier_kernels();
  const TeamMember<Config> self(at);
  typename Config::Totals totals;
  if constexpr (decltype(Config::chunks(at))::largest == 1) {
    using First = decltype(Tuple<Passes...>::first);
    typename First::Inputs row[Config::slots];
    First::load_chunk(at, self, 0, row);
    ((Passes::add_chunk(at, self, 0, row, totals, totals), Passes::reduce_across_team(totals),
      Passes::finish(at, totals)),
     ...);
  } else {
    ((Passes::add_chunks(at, self, totals), Passes::reduce_across_team(totals), Passes::finish(at, totals)), ...);
  }
  if (self.member == 0) evaluate<Epilogue>(at, self.row_start(), self.row_lanes, totals);
}

}  // namespace weft::device
