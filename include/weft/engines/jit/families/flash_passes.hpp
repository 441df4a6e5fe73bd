// What the multiplying warpgroups of flash attention do with the tiles of flash_ring.hpp.
// No sum is shared between blocks, so results repeat bit for bit.
#pragma once

#include <string_view>

namespace weft::detail::jit {

/// It goes before the ring. `$terms` is empty in a forward pass.
inline constexpr std::string_view flash_terms = R"cuda(

constexpr f32 log2_e = 1.44269504f;

// Unless scores are more than that, dots stay unscaled, and an exponential takes a single multiply-add.
constexpr bool keeps_dots = has_softmax && !changes_scores;
DEVICE f32 exponent_unit(const Arguments& at) {
  return keeps_dots ? maximum(scale_of(at) * log2_e, 0x1p-126f) : log2_e;
}

// What the backward pass needs of a query: its statistic, as a power of 2 for unscaled dots, and its mean gradient.
template <class Rows>
DEVICE Lanes<f32, 2> terms_of(const Arguments& at, const Sequence& s, const Rows& rows, int slot) {
  if (!has_softmax || !rows.has(slot)) return {};
  const Index head = rows.head(slot);
  const Position query = rows.position(slot);
  return {$terms};
}
)cuda";

/// While a warpgroup turns one tile's dots into weights, the tensor cores add up the values of the tile before.
/// Warpgroups may also take turns to start their products, so that one multiplies while another exponentiates.
inline constexpr std::string_view flash_forward = R"cuda(
// Of a thread's two rows. Each thread keeps its own part of the total.
struct Softmax {
  Lanes<f32, 2> peak = {f32(-infinity()), f32(-infinity())}, total = {}, shrink = {};

  // Turns scores into weights, relative to the highest so far. Earlier sums must then be multiplied by `shrink`.
  DEVICE void weigh(f32 (&scores)[width / 2], f32 unit) {
    Lanes<f32, 2> highest = peak, base;
    EACH(i, width / 2) highest[i / 2 % 2] = maximum(highest[i / 2 % 2], scores[i]);
    all_reduce<4, 1, join_peak>(highest, nullptr);
    EACH(row, 2) {
      base[row] = highest[row] == f32(-infinity()) ? 0 : highest[row];
      shrink[row] = approximate_exp2((peak[row] - base[row]) * unit);
      total[row] *= shrink[row];
    }
    peak = highest;
    EACH(i, width / 2) {
      const int row = i / 2 % 2;
      // A changed score may be so huge that a product with it is off by more than an exponential can bear.
      const f32 exponent = keeps_dots ? fma(scores[i], unit, -base[row] * unit) : add_rn(scores[i], -base[row]) * unit;
      scores[i] = approximate_exp2(exponent);
      total[row] += scores[i];
    }
  }
};

DEVICE void weigh(f32 (&dots)[width / 2], Softmax& softmax, f32 unit, const Arguments& at, const Sequence& s,
                  const Own& own, const Note& note) {
  if constexpr (!keeps_dots) EACH(i, width / 2) dots[i] = score_at(at, s, own, note.rows, i, dots[i]).value;
  if (note.block != full_block) hide(dots, at, s, own, note.rows);
  if constexpr (has_softmax) softmax.weigh(dots, unit);
  else EACH(i, width / 2) dots[i] = dots[i] == f32(-infinity()) ? 0 : dots[i];
}

DEVICE void compute(const Arguments& at, Ring& ring, const Sequence& s, const Own& own, u32 group) {
  constexpr int count = (value_size + 63) / 64 * 32;
  const f32 unit = exponent_unit(at);
  f32 sums[count] = {};
  Softmax softmax;
  Place place;
  if (Note note = await_note(ring, place); note.block != hidden_block) {
    f32 dots[width / 2];
    u32 weights[width / 4];
    hand_over_tiles();
    start_dots(dots, ring.own_first, 64 * group, ring.first[0]);
    await_products<0>();
    pin(dots);
    mbarrier_arrive_as_warp(&ring.freed[0][0]);
    weigh(dots, softmax, unit, at, s, own, note);
    round_pairs(weights, dots);

    mbarrier_wait(&ring.filled[1][0], 0);
    Place last;
#pragma unroll 1
    for (u32 turn = group == 0;; turn ^= 1) {
      last = place;
      place.advance();
      note = await_note(ring, place);
      hand_over_tiles();
      pin(sums);
      if (note.block == hidden_block) break;
      if constexpr (takes_turns) mbarrier_wait(&ring.turns[group], turn);
      start_dots(dots, ring.own_first, 64 * group, ring.first[place.stage]);
      start_sums(sums, weights, ring.second[last.stage]);
      if constexpr (takes_turns) mbarrier_arrive_as_warp(&ring.turns[(group + 1) % groups]);
      await_products<1>();
      pin(dots);
      mbarrier_arrive_as_warp(&ring.freed[0][place.stage]);
      weigh(dots, softmax, unit, at, s, own, note);
      pin(dots);
      mbarrier_wait(&ring.filled[1][place.stage], place.lap);  // its branch keeps the next wait from moving above `weigh`
      await_products<0>();
      pin(sums);
      mbarrier_arrive_as_warp(&ring.freed[1][last.stage]);
      if constexpr (has_softmax) EACH(i, count) sums[i] *= softmax.shrink[i / 2 % 2];
      round_pairs(weights, dots);
    }
    start_sums(sums, weights, ring.second[last.stage]);
    await_products<0>();
    pin(sums);
  }

  all_reduce<4, 1, join_sum>(softmax.total, nullptr);
  Lanes<f32, 2> shares;
  EACH(row, 2) {
    const int slot = own_slot(2 * row);
    const f32 total = softmax.total[row], peak = softmax.peak[row] * (keeps_dots ? unit / log2_e : 1);
    shares[row] = !has_softmax ? 1 : total == 0 ? 0 : 1 / total;
    if (!own.has(slot) || thread_index() % 4 != 0) continue;
    stats_row(at, s, own.head(slot), own.position(slot)).write(0, peak + log(total));
  }
  if (hides_rows && has_nan(sums)) write_exact_rows(at, s, own);
  else write_rows<o_row>(at, s, own, sums, shares);
}
)cuda";

/// One kernel for the gradients of the own tensors, which computes the probabilities anew. That of the first, q or k,
/// sums the other strip's first rows by the scores' gradients. That of v sums dO by the probabilities.
inline constexpr std::string_view flash_backward = R"cuda(
constexpr bool wants_first = owns_second, wants_second = $wants_second;

DEVICE void compute(const Arguments& at, Ring& ring, const Sequence& s, const Own& own, u32 group) {
  const f32 unit = exponent_unit(at);
  f32 of_first[(key_size + 63) / 64 * 32] = {}, of_second[(value_size + 63) / 64 * 32] = {};
  Lanes<f32, 2> own_terms[2];
  if constexpr (!owns_keys) EACH(row, 2) own_terms[row] = terms_of(at, s, own, own_slot(2 * row));
  u32 turn = group == 0;
#pragma unroll 1
  for (Place place;; place.advance(), turn ^= 1) {
    const Note note = await_note(ring, place);
    if (note.block == hidden_block) break;
    mbarrier_wait(&ring.filled[1][place.stage], place.lap);
    hand_over_tiles();
    f32 dots[width / 2], d_p[width / 2];
    if constexpr (takes_turns) mbarrier_wait(&ring.turns[group], turn);
    start_dots(dots, ring.own_first, 64 * group, ring.first[place.stage]);
    if constexpr (wants_first) start_dots(d_p, ring.own_second, 64 * group, ring.second[place.stage]);
    if constexpr (takes_turns) mbarrier_arrive_as_warp(&ring.turns[(group + 1) % groups]);
    await_products<0>();
    pin(dots);
    if constexpr (wants_first) pin(d_p);
    if constexpr (!wants_second) mbarrier_arrive_as_warp(&ring.freed[1][place.stage]);

    if (note.block != full_block) hide(dots, at, s, own, note.rows);
    EACH(i, width / 2) {
      const Lanes<f32, 2> terms = owns_keys ? ring.terms[place.stage][other_slot(i)] : own_terms[i / 2 % 2];
      if constexpr (keeps_dots) {
        dots[i] = approximate_exp2(fma(dots[i], unit, -terms[0]));
        if constexpr (wants_first) d_p[i] = dots[i] * (d_p[i] - terms[1]);
      } else {
        const Score score = score_at(at, s, own, note.rows, i, dots[i]);
        const bool is_hidden = (dots[i] == f32(-infinity())) | (score.value == f32(-infinity()));
        const f32 p = has_softmax ? approximate_exp(add_rn(score.value, -terms[0])) : score.value;
        dots[i] = is_hidden ? 0 : p;
        if constexpr (wants_first) d_p[i] = is_hidden ? 0 : score.slope * (has_softmax ? p : 1) * (d_p[i] - terms[1]);
      }
    }

    u32 probabilities[width / 4], gradients[width / 4];
    if constexpr (wants_second) round_pairs(probabilities, dots), pin(of_second);
    if constexpr (wants_first) round_pairs(gradients, d_p), pin(of_first);
    if constexpr (wants_second) start_sums(of_second, probabilities, ring.second[place.stage]);
    if constexpr (wants_first) start_sums(of_first, gradients, ring.first[place.stage]);
    await_products<0>();
    if constexpr (wants_first) pin(of_first);
    if constexpr (wants_second) pin(of_second), mbarrier_arrive_as_warp(&ring.freed[1][place.stage]);
    mbarrier_arrive_as_warp(&ring.freed[0][place.stage]);
  }
  const f32 factor = keeps_dots ? scale_of(at) : 1;
  const bool redoes_first = wants_first && hides_rows && has_nan(of_first);
  const bool redoes_second = wants_second && hides_rows && has_nan(of_second);
  if constexpr (wants_first) if (!redoes_first) write_rows<$gradient>(at, s, own, of_first, {factor, factor});
  if constexpr (wants_second) if (!redoes_second) write_rows<dv_row>(at, s, own, of_second, {1, 1});
  if constexpr (wants_first) if (redoes_first) write_exact_rows<false, $gradient>(at, s, own);
  if constexpr (wants_second) if (redoes_second) write_exact_rows<true, dv_row>(at, s, own);
}
)cuda";

}  // namespace weft::detail::jit
