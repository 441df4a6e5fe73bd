// What becomes of a matvec's sums. A point is {m, n}, where n counts the columns of one set.
//
//   static Index column(n, set);       of the set's weight
//   struct Inputs;
//   static Inputs load(at, point, lanes);
//   static void apply(at, point, lanes, inputs, sums);     with a sum for each set
//
// `lanes` is 1 or 0. `Epilogue` is a functor of the result's {m, n}.
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device {

// Each set is a weight, and the epilogue is given the sums of all.
template <class Config, class Epilogue>
struct PointwiseResults {
  using Index = typename Config::Index;
  using Inputs = typename Epilogue::Inputs;

  static DEVICE Index column(Index n, int /*set*/) { return n; }

  template <class Arguments>
  static DEVICE Inputs load(const Arguments& at, const Point<Index, 2>& point, int lanes) {
    return Epilogue::load(at, point, lanes);
  }

  template <class Arguments>
  static DEVICE void apply(const Arguments& at, const Point<Index, 2>& point, int lanes, const Inputs& inputs,
                           const Lanes<f32, Config::sets>& sums) {
    if constexpr (Config::sets == 1) {
      Epilogue::apply(at, point, lanes, inputs, tuple_of(Lanes<f32, 1>{sums[0]}));
    } else {
      Epilogue::apply(at, point, lanes, inputs, tuple_of(Lanes<f32, 1>{sums[0]}, Lanes<f32, 1>{sums[1]}));
    }
  }
};

// The sets are the two halves of each head, so a thread has both members of a pair. `Rotary` is as in rotary.cuh, with
// operands of {m, n} and width 1.
template <class Config, class Rotary, class Epilogue>
struct RotaryResults {
  using Index = typename Config::Index;
  static constexpr Index half = Rotary::head / 2;

  struct Member {
    f32 cosine, sine, bias;
    typename Epilogue::Inputs rest;
  };

  struct Inputs {
    Member members[2];
  };

  static DEVICE Index column(Index n, int set) { return n + (n / half + set) * half; }

  template <class Arguments>
  static DEVICE Inputs load(const Arguments& at, const Point<Index, 2>& point, int lanes) {
    Inputs inputs = {};
    EACH(set, 2) {
      Member& member = inputs.members[set];
      const Index m = point[0], n = column(point[1], set), in_head = point[1] % half + set * half;
      member.rest = Epilogue::load(at, {m, n}, lanes);
      if (lanes == 0) continue;
      member.cosine = to<f32>(Rotary::Cos::load(at, {m, in_head % Index(Rotary::cos_width)}, 1)[0]);
      member.sine = to<f32>(Rotary::Sin::load(at, {m, in_head % Index(Rotary::sin_width)}, 1)[0]);
      if constexpr (Rotary::has_bias) member.bias = to<f32>(Rotary::Bias::load(at, {m, n}, 1)[0]);
    }
    return inputs;
  }

  template <class Arguments>
  static DEVICE void apply(const Arguments& at, const Point<Index, 2>& point, int lanes, const Inputs& inputs,
                           Lanes<f32, 2> sums) {
    if constexpr (Rotary::has_bias) {
      EACH(set, 2) sums[set] += inputs.members[set].bias;
    }
    const bool is_turned = point[1] < Index(Rotary::columns / 2);
    EACH(set, 2) {
      const Member& member = inputs.members[set];
      const f32 partner = set == 0 ? -sums[1] : sums[0];
      const f32 value = is_turned ? sums[set] * member.cosine + partner * member.sine : sums[set];
      Epilogue::apply(at, {point[0], column(point[1], set)}, lanes, member.rest, tuple_of(Lanes<f32, 1>{value}));
    }
  }
};

}  // namespace weft::device
