// Filters a row of logits, and draws a token from it or stores its probabilities. A team takes a row.
//
// Each filter only moves a bound of the `TokenFilter`. If top-k leaves no more tokens than a block has groups, each
// group takes one of them, and the row is not needed for top-p or the draw.
//
// Config:     the shape of a `CachedRow` of f32 in vectors of 4, `draws`, and whether the rows `share_seed`.
// Logits:     that row's functor.
// Parameters: a functor of {row} that returns the temperature, top-k, top-p and min-p, and for a draw the seed and the
//             offset.
// Epilogue:   a functor of {row} that is given the token, or of {row, column} that is given probabilities.
#pragma once

#include "weft/device/sampling/weights.cuh"
#include "weft/device/select/radix_select.cuh"
#include "weft/device/select/row.cuh"

namespace weft::device {

template <class Config, class Logits, class Arguments>
class RowSampler {
 public:
  using Team = RowTeam<Config>;
  using Row = CachedRow<Config, Logits, Arguments>;
  using Vector = Lanes<f32, 4>;

  struct Storage {
    typename Row::Storage row;
    typename Team::Storage team;
    Histogram<Team> histogram;
    u32 first_arrival;  // so far, in this block
  };

  DEVICE RowSampler(const Arguments& at, Storage& storage)
      : at_(at), storage_(storage), team_(storage.team), row_(at, storage.row) {}

  DEVICE void filter(f32 temperature, i64 top_k, f32 top_p, f32 min_p) {
    const u32 k = top_k > 0 && top_k < i64(Config::columns(at_)) ? u32(top_k) : ~0u;
    f32 largest = -f32(infinity());
    row_.load([&](f32 logit, u32) { largest = logit > largest ? logit : largest; });
    const KeyRange range = leading_keys(team_, key_of(largest), k);
    filter_ = {from_falling_key(range.low), 1.44269504f / temperature,
               from_falling_key(minimum(range.high, key_of(-largest_float)))};
    is_greedy_ = !(temperature >= 0x1p-126f) || fabs(filter_.largest) > largest_float;
    if (is_greedy_) return;
    if (k != ~0u) keep_top_k(k);
    if (top_p < 1) keep_top_p(top_p);
    if (min_p > 0) {
      const f64 depth = rint(log2(minimum(f64(min_p), 1.0)) * -(1 << depth_bits));
      filter_.deepest = minimum(filter_.deepest, u32(depth));
    }
  }

  // `stream` is the upper half of the lower word of Philox's counter.
  DEVICE u32 draw(u64 seed, u64 offset, u32 stream) {
    if (is_greedy_) return first_largest();
    const auto noise_at = [&](u32 column) { return philox(seed, u64(stream) << 32 | column / 4, offset); };
    if (listed_ > 0) {
      const u32 column = position_in(candidate_), depth = filter_.depth_of(candidate_logit());
      const u32 time = depth <= filter_.deepest ? arrival_time(word_of(noise_at(column), column), depth) : ~0u;
      return position_in(team_.nth(listed_, keyed(time, column), 1));
    }

    if (thread_index() == 0) storage_.first_arrival = ~0u;
    barrier();
    u64 first = ~0ull;
    row_.for_each_vector([&](const Vector& logits, u32 column, int lanes) {
      u32 depths[4], shallowest = ~0u;
      EACH(i, 4) {
        depths[i] = i < lanes ? filter_.depth_of(logits[i]) : ~0u;
        shallowest = minimum(shallowest, depths[i]);
      }
      if (shallowest > filter_.deepest) return;
      const Random noise = noise_at(column);
      EACH(i, 4) {
        const bool is_late = earliest_arrival(noise.word[i], depths[i]) > atomic_load(&storage_.first_arrival);
        if (is_late || depths[i] > filter_.deepest) continue;
        const u32 time = arrival_time(noise.word[i], depths[i]);
        atomic_min(&storage_.first_arrival, time);
        first = minimum(first, keyed(time, column + i));
      }
    });
    return position_in(team_.least(first));
  }

  // Calls `store(probabilities, column, lanes)`.
  template <class Store>
  DEVICE void for_each_probability(const Store& store) {
    u32 token = 0;
    u64 total = 0;
    if (is_greedy_) {
      token = first_largest();
    } else {
      row_.for_each([&](f32 logit, u32) { total += filter_.weight_of(logit); });
      total = team_.total(total);
    }
    const f32 unit = 1 / f32(total);
    row_.for_each_vector([&](const Vector& logits, u32 column, int lanes) {
      Vector shares;
      EACH(i, 4) shares[i] = is_greedy_ ? f32(column + i == token) : f32(filter_.weight_of(logits[i])) * unit;
      store(shares, column, lanes);
    });
  }

 private:
  static constexpr f32 largest_float = 0x1.fffffep127f;

  static DEVICE u32 key_of(f32 logit) { return sort_key<true, false>(logit); }
  DEVICE f32 candidate_logit() const { return from_falling_key(key_in(candidate_)); }

  DEVICE u32 first_largest() {
    if (filter_.largest < -largest_float) return 0;
    u32 first = ~0u;
    row_.for_each([&](f32 logit, u32 column) { first = logit == filter_.largest ? minimum(first, column) : first; });
    return u32(team_.least(first));
  }

  // Gives each group a token that is left, unless there are too many.
  DEVICE void list_candidates() {
    const u32 count = team_.gather(
        row_, [&](f32 logit, u32) { return logit >= filter_.least_logit; },
        [](f32 logit, u32 column) { return keyed(key_of(logit), column); });
    listed_ = count <= Team::groups ? count : 0;
    if (Team::group() < listed_) candidate_ = team_.gathered(Team::group());
  }

  DEVICE void keep_top_k(u32 k) {
    if (k <= Team::groups) list_candidates();
    if (listed_ > 0) {
      filter_.least_logit = from_falling_key(key_in(team_.nth(listed_, candidate_, minimum(k, listed_))));
      return;
    }
    const KeyRange range = {key_of(filter_.largest), key_of(filter_.least_logit)};
    const auto key_at = [](f32 logit, u32) { return key_of(logit); };
    filter_.least_logit = from_falling_key(radix_select(team_, storage_.histogram, row_, range, key_at, k));
    if (k <= Team::groups) list_candidates();
  }

  DEVICE void keep_top_p(f32 top_p) {
    const auto goal_of = [&](u64 total) { return u64(maximum(ceil(f64(top_p) * f64(total)), 1.0)); };
    if (listed_ > 0) {
      const Standing standing = team_.rank(listed_, candidate_, filter_.weight_of(candidate_logit()));
      const bool is_last = standing.own > 0 && standing.reaches(goal_of(standing.total));
      filter_.deepest = team_.broadcast(is_last, filter_.depth_of(candidate_logit()));
      return;
    }
    filter_.deepest = radix_select(
        team_, storage_.histogram, row_, {0, max_depth}, [&](f32 logit, u32) { return filter_.depth_of(logit); },
        [](u32 depth) { return weight_at(depth); }, goal_of);
  }

  const Arguments& at_;
  Storage& storage_;
  Team team_;
  Row row_;
  TokenFilter filter_ = {};
  bool is_greedy_ = false;
  u32 listed_ = 0;         // the groups that have a candidate
  u64 candidate_ = ~0ull;  // its key and column; without one, the key of a NaN
};

template <class Config, class Logits, class Parameters, class Epilogue, class Arguments>
DEVICE void sample(const Arguments& at) {
  using Index = typename Config::Index;
  using Sampler = RowSampler<Config, Logits, Arguments>;
  using Team = typename Sampler::Team;
  DYNAMIC_SHARED(shared, sizeof(typename Sampler::Storage));
  Sampler sampler(at, *reinterpret_cast<typename Sampler::Storage*>(shared));
  await_earlier_kernels();

  const Point<Index, 1> row = {Team::row()};
  const auto given = evaluate<Parameters>(at, row, 1);
  sampler.filter(get<0>(given)[0], get<1>(given)[0], get<2>(given)[0], get<3>(given)[0]);
  if constexpr (Config::draws) {
    const Lanes<i32, 1> token = {
        i32(sampler.draw(get<4>(given)[0], get<5>(given)[0], Config::share_seed ? row[0] : 0))};
    if (Team::block() == 0 && thread_index() == 0) evaluate<Epilogue>(at, row, 1, tuple_of(token));
  } else {
    sampler.for_each_probability([&](const Lanes<f32, 4>& shares, u32 column, int lanes) {
      evaluate<Epilogue>(at, Point<Index, 2>{row[0], column}, lanes, tuple_of(shares));
    });
  }
  Team::finish();
}

}  // namespace weft::device
