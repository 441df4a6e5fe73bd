// Non-maximum suppression. A block takes one class of one image, and picks a box in each round. One pass over the boxes
// drops those that overlap the last pick, and finds the best of the others, so nothing is sorted.
//
// The workspace holds a sort key for each score. Only the thread that wrote a key reads it.
#pragma once

#include "weft/device/kernel.cuh"
#include "weft/device/select/sort_key.cuh"

namespace weft::device {

struct BoundingBox {
  f32 low[2], high[2];

  DEVICE f32 area() const { return mul_rn(high[0] - low[0], high[1] - low[1]); }

  DEVICE f32 intersection_over_union(const BoundingBox& other) const {
    f32 shared = 1;
    EACH(axis, 2) {
      const f32 side = minimum(high[axis], other.high[axis]) - maximum(low[axis], other.low[axis]);
      shared = mul_rn(shared, maximum(side, 0.0f));
    }
    return shared / (area() + other.area() - shared);
  }
};

// Config: threads, max_boxes, has_score_threshold, score_threshold(), iou_threshold(), and the extents `classes` and
// `boxes`. Corner: a functor of {image, box, coordinate} that returns one element. Score:  likewise, of {image, label,
// box}. Picked: a functor of {image, label, box} that is given a position.
template <class Config, class Corner, class Score, class Picked, class Arguments>
DEVICE void suppress_boxes(const Arguments& at) {
  using Index = typename Config::Index;
  using Best = Lanes<u64, 1>;
  constexpr u32 dropped = ~0u;  // also the key of a NaN
  await_earlier_kernels();
  const Index count = Config::boxes(at), row = block_index();
  const Index image = row / Config::classes(at), label = row % Config::classes(at);
  u32* keys = reinterpret_cast<u32*>(at.workspace) + u64(row) * count;

  const auto box_at = [&](Index index) {
    f32 corners[4];
    EACH(i, 4)
      corners[i] =
          Corner::apply(at, {image, index, Index(i)}, 1, Corner::load(at, {image, index, Index(i)}, 1)).first[0];
    return BoundingBox{{minimum(corners[0], corners[2]), minimum(corners[1], corners[3])},
                       {maximum(corners[0], corners[2]), maximum(corners[1], corners[3])}};
  };
  const auto put = [&](Index place, i32 position) {
    Picked::apply(at, {image, label, place}, 1, Tuple<>(), tuple_of(Lanes<i32, 1>{position}));
  };

  Best best = {~u64(0)};
  for (Index index = thread_index(); index < count; index += Config::threads) {
    const f32 score = Score::apply(at, {image, label, index}, 1, Score::load(at, {image, label, index}, 1)).first[0];
    const bool passes = !Config::has_score_threshold || score > Config::score_threshold();
    keys[index] = passes ? sort_key<true, false>(score) : dropped;
    best[0] = minimum(best[0], keyed(keys[index], index));
  }

  SHARED Best scratch[2][Config::threads / 32];
  Index place = 0;
  for (; place < Config::max_boxes; ++place) {
    all_reduce<Config::threads, 1, minimum<u64>>(best, scratch[place % 2]);
    if (key_in(best[0]) == dropped) break;
    const Index position = position_in(best[0]);
    if (thread_index() == 0) put(place, i32(position));
    const BoundingBox picked = box_at(position);
    best[0] = ~u64(0);
    for (Index index = thread_index(); index < count; index += Config::threads) {
      if (keys[index] == dropped) continue;
      if (index == position || picked.intersection_over_union(box_at(index)) > Config::iou_threshold()) {
        keys[index] = dropped;
      } else {
        best[0] = minimum(best[0], keyed(keys[index], index));
      }
    }
  }
  for (place += thread_index(); place < count; place += Config::threads) put(place, -1);
}

}  // namespace weft::device
