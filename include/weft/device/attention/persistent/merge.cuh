// The kernel that joins the partial results of split queries, in the order of their keys.
#pragma once

#include "weft/device/attention/persistent/schedule.cuh"

namespace weft::device::attention::persistent {

// A warp takes 128 columns of one head of one query at a time. Neighbouring ones go to different blocks.
template <class Problem, class Config, int Threads>
DEVICE void merge_splits(const typename Problem::Arguments& at) {
  constexpr u32 size = Problem::V::size, parts = (size + 127) / 128;
  await_earlier_kernels();
  const auto& workspace = Workspace<Problem, Config>::of(at);
  const u32 lane = thread_index() % 32, count = workspace.query_count * u32(Problem::heads) * parts;
#pragma unroll 1
  for (u32 unit = shuffle_uniform(thread_index() / 32) * block_count() + block_index(); unit < count;
       unit += block_count() * (Threads / 32)) {
    u32 number = unit;
    const u32 column = take_digit(number, parts) * 128 + 4 * lane, head = take_digit(number, Problem::heads);
    const SplitQuery query = Schedule<Problem, Config>::split_query(workspace, number);
    const Sequence<Problem> sequence(at, query.sequence);
    const u32 first = query.first_partial + head * query.splits;

    Lanes<f32, 1> peak = {negative_infinity<f32>()};
    for (u32 split = lane; split < query.splits; split += 32)
      peak[0] = maximum(peak[0], workspace.totals[first + split].row_max);
    all_reduce<32, 1, max_of<f32>>(peak, nullptr);

    Totals<f32> all = {peak[0], 0};
    Lanes<f32, 4> sums = {};
    constexpr int batch = 8;  // of loads in flight
#pragma unroll 1
    for (u32 start = 0; start < query.splits; start += batch) {
      const auto partial = [&](u32 i) { return first + minimum(start + i, query.splits - 1); };
      Lanes<f32, 4> partials[batch];
      EACH(i, batch)
        partials[i] = *reinterpret_cast<const Lanes<f32, 4>*>(workspace.sums[partial(i)] + minimum(column, size - 4));
      const Totals<f32> own = workspace.totals[partial(lane % batch)];
      const f32 own_weight = own.row_sum * own.rescale_to(peak[0]);
      EACH(i, batch) {
        const f32 weight = shuffle(own_weight, i);
        if (start + i >= query.splits) continue;
        all.row_sum += weight;
        EACH(e, 4) sums[e] += weight * partials[i][e];
      }
    }
    const RowEnd<f32> end = end_of_row(sequence, head, all);
    EACH(e, 4) sums[e] *= end.normalizer;
    row_of<typename Problem::O>(sequence, head, query.query).write(column, sums);
    if (column == 0) end.write(row_of<typename Problem::Stats>(sequence, head, query.query));
  }
}

}  // namespace weft::device::attention::persistent
