#include <cstdint>

#include "support/attention.hpp"
#include "support/random.hpp"

namespace weft::test {
namespace {

Axes random_axes(Random& random) {
  Axes axes;
  for (int axis = 0; axis < 4; ++axis) {
    if (random.chance(axis < 2 ? 0.5 : 0.85)) axes.push_back(axis);
  }
  return axes;
}

unsigned random_features(Random& random) {
  unsigned features = random.pick<unsigned>({0, 0, 0, With::ragged, With::ragged_queries, With::ragged_keys,
                                             With::pages, With::pages | With::ragged_queries});
  for (const unsigned feature : {With::causal, With::bottom_right, With::query_lengths, With::key_lengths}) {
    if (random.chance(0.4)) features |= feature;
  }
  for (const unsigned feature :
       {With::left_bound, With::right_bound, With::bias, With::mask, With::alibi, With::soft_cap, With::sinks,
        With::dropout, With::negative_scale, With::scale_tensor}) {
    if (random.chance(0.17)) features |= feature;
  }
  return features;
}

}  // namespace

Case random_attention_case(std::uint64_t seed) {
  Random random(seed);
  const DataType type = random.pick({f16, f16, f16, f16, bf16, bf16, f32, f64});
  AttentionProblem problem = {.features = random_features(random), .seed = seed};
  const std::int64_t longest = random.pick({20, 70, 150});
  problem.batch = random.between(1, 3);
  problem.kv_heads = random.between(1, 2);
  problem.heads = problem.kv_heads * random.between(1, 3);
  problem.queries = random.chance(0.2) ? 1 : random.between(1, longest);
  problem.keys = random.chance(0.3) && problem.queries > 1 ? problem.queries : random.between(1, longest);
  problem.key_size = random.pick({3, 8, 20, 32, 40, 64, 64, 128});
  problem.value_size = random.chance(0.8) ? problem.key_size : random.pick({5, 16, 64, 96});
  problem.bias_axes = random_axes(random);
  problem.mask_axes = random_axes(random);
  if (random.chance(0.3)) problem.bias_type = f32;
  problem.index_type = random.pick({i32, i32, i64});
  problem.page_size = random.pick({1, 5, 16, 16, 64});
  problem.is_token_major = random.chance(0.5);
  if (problem.has(With::dropout) && problem.keys % 64 == 0) ++problem.keys;  // else cuDNN might draw its own mask
  const bool backward = random.chance(0.6);
  const auto build = [=](TestGraph& g) { add_attention_passes(g, attention_inputs(g, problem), backward); };
  return {detail::text("attention_", seed),
          build,
          {type},
          longest > 20 ? Size::large : Size::small,
          seed,
          false,
          random_attention_case};
}

}  // namespace weft::test
