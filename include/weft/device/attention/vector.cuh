// One query on a short cache, which latency bounds and not arithmetic. A block takes a head of a sequence, and has all
// loads of a round of keys in flight at once. Partial results are joined in a fixed order.
//
// Config:
//   threads, members   a team of `members` threads takes a key, 8 elements each
//   depth              the keys of a team in one round
//   lengths(at)        what a block reads first, or nullptr
#pragma once

#include "weft/device/attention/score.cuh"

namespace weft::device::attention {

template <class Problem, class Config>
class VectorAttention {
  using Arguments = typename Problem::Arguments;
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;
  using Q = typename Problem::Q;
  using K = typename Problem::K;
  using V = typename Problem::V;

 public:
  static DEVICE void run(const Arguments& at) {
    Index batch = block_index();
    const Index head = take_digit(batch, Problem::heads);
    prefetch_cache(at, batch, head);
    await_earlier_kernels();
    const Sequence<Problem> sequence(at, batch);
    const Piece<Q> query = read<Q>(sequence, head, 0, true);
    if (sequence.queries == 0) return;

    // Each team keeps its own sums, relative to the highest score that its warp has seen.
    Totals<f32> totals = {negative_infinity<f32>(), 0};
    Lanes<f32, width> sums = {};
    const Range<Position> seen = keys_seen_by(sequence, TileRows<Problem, 1, 1>{head, 0, 1});
#pragma unroll 1
    for (Position first = seen.begin; first < seen.end; first += depth * teams) {
      const auto key = [&](int step) { return first + Position(step * teams + team()); };
      Piece<K> keys[depth];
      Piece<V> values[depth];
      EACH(step, depth) keys[step] = read<K>(sequence, head, key(step), key(step) < seen.end);
      EACH(step, depth) values[step] = read<V>(sequence, head, key(step), key(step) < seen.end);

      Lanes<f32, depth> scores = {};
      EACH(step, depth) {
        EACH(e, width) scores[step] += to<f32>(query[e]) * to<f32>(keys[step][e]);
      }
      all_reduce<members, 1, sum_of<f32>>(scores, nullptr);
      Lanes<f32, 1> peak = {totals.row_max};
      EACH(step, depth) {
        scores[step] = masked_score(sequence, {head, 0, key(step)}, scores[step]).value;
        peak[0] = maximum(peak[0], scores[step]);
      }
      all_reduce<warp_teams, members, max_of<f32>>(peak, nullptr);

      const f32 rescale = totals.rescale_to(peak[0]);
      totals = {peak[0], totals.row_sum * rescale};
      EACH(e, width) sums[e] *= rescale;
      EACH(step, depth) {
        if (scores[step] == negative_infinity<f32>()) continue;  // a hidden key's value may be anything
        const f32 weight = exp(add_rn(scores[step], -peak[0]));
        totals.row_sum += weight;
        EACH(e, width) sums[e] += weight * to<f32>(values[step][e]);
      }
    }
    finish(sequence, head, totals, sums);
  }

 private:
  static constexpr int width = 8, depth = Config::depth, members = Config::members;
  static constexpr int teams = Config::threads / members, warp_teams = 32 / members, warps = Config::threads / 32;

  template <class Tensor>
  using Piece = Packed<typename Tensor::Element, width, 16>;

  static DEVICE u32 team() { return thread_index() / members; }
  static DEVICE u32 column() { return thread_index() % members * width; }

  // This thread's part of a row, or zeros.
  template <class Tensor>
  static DEVICE Piece<Tensor> read(const Sequence<Problem>& sequence, Index head, Position position, bool exists) {
    Piece<Tensor> piece = {};
    load<normal, false>(piece, row_of<Tensor>(sequence, head, position).data + column(),
                        exists && column() < Tensor::size ? width : 0);
    return piece;
  }

  // A decoder's weights have pushed the cache out of L2. The lengths may not be written yet, so this asks for the whole
  // of the first round. The heads that share their keys take turns.
  static DEVICE void prefetch_cache(const Arguments& at, Index batch, Index head) {
    if (Config::lengths(at) != nullptr && thread_index() == 0) prefetch(Config::lengths(at));
    const Sequence<Problem> whole(at, batch, 0, 1, Problem::max_keys(at));
    for (int step = head % Problem::packed_heads; step < depth; step += Problem::packed_heads) {
      const Position key = step * teams + team();
      if (key >= whole.keys) return;
      if (column() < K::size) prefetch(row_of<K>(whole, head, key).data + column());
      if (column() < V::size) prefetch(row_of<V>(whole, head, key).data + column());
    }
  }

  // Joins the teams of a warp by shuffles, and then a thread joins the warps for one column.
  static DEVICE void finish(const Sequence<Problem>& sequence, Index head, Totals<f32> totals, Lanes<f32, width> sums) {
    SHARED Totals<f32> warp_totals[warps];
    SHARED Lanes<f32, width> warp_sums[warps][members];
    const u32 thread = thread_index();
    Lanes<f32, 1> row_sum = {totals.row_sum};
    all_reduce<warp_teams, members, sum_of<f32>>(row_sum, nullptr);
    all_reduce<warp_teams, members, sum_of<f32>>(sums, nullptr);
    if (thread % 32 == 0) warp_totals[thread / 32] = {totals.row_max, row_sum[0]};
    if (thread % 32 < members) warp_sums[thread / 32][thread % 32] = sums;
    barrier();
    if (thread >= V::size) return;

    Totals<f32> all = {negative_infinity<f32>(), 0};
    EACH(warp, warps) all.row_max = maximum(all.row_max, warp_totals[warp].row_max);
    f32 sum = 0;
    EACH(warp, warps) {
      const f32 rescale = warp_totals[warp].rescale_to(all.row_max);
      all.row_sum += rescale * warp_totals[warp].row_sum;
      sum += rescale * warp_sums[warp][thread / width][thread % width];
    }
    const RowEnd<f32> end = end_of_row(sequence, head, all);
    row_of<typename Problem::O>(sequence, head, 0).write(thread, sum * end.normalizer);
    if (thread == 0) end.write(row_of<typename Problem::Stats>(sequence, head, 0));
  }
};

}  // namespace weft::device::attention
