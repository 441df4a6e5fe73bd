// `sort_by_expert`, as a counting sort without atomics. A block ranks a chunk of the choices by comparing all pairs.
//
// If there are several chunks, the first launch counts each one's keys below each bound, and the second sums those
// over the chunks before: below[c][b] is then how many keys of the first c chunks are less than b.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/program.hpp"
#include "weft/engines/jit/families/product.hpp"
#include "weft/ops/routing.hpp"

namespace weft::detail::jit {

inline constexpr std::string_view routing_functions = R"cuda(

constexpr u32 choices = $choices, experts = $experts, chunk = $chunk, chunks = $chunks, bounds = experts + 2;

DEVICE u32& below(const Arguments& at, u32 first_chunks, u32 bound) {
  return reinterpret_cast<u32*>(at.workspace)[u64(first_chunks) * bounds + bound];
}

// A choice of no expert has the key `experts`, and one past the end a key that is below no bound.
DEVICE void load_keys(const Arguments& at, u32* keys) {
  const Index choice = block_index() * chunk + thread_index();
  keys[thread_index()] = choice < choices ? u32(minimum<u64>(i64($choice), experts)) : bounds;
  barrier();
}

// Those of the chunk's keys that are less than `key`, or equal to it and before `place`.
DEVICE u32 count_before(const u32* keys, u32 key, u32 place) {
  u32 count = 0;
#pragma unroll 32
  for (u32 other = 0; other < chunk; ++other) count += keys[other] < key + (other < place);
  return count;
}
)cuda";

inline constexpr std::string_view count_keys = R"cuda(
SHARED u32 keys[chunk];
load_keys(at, keys);
for (u32 bound = thread; bound < bounds; bound += threads) below(at, block + 1, bound) = count_before(keys, bound, 0);
)cuda";

/// A warp takes one bound, and each of its lanes a run of chunks.
inline constexpr std::string_view sum_key_counts = R"cuda(
constexpr u32 run = (chunks + 31) / 32;
const u32 first = thread * run + 1, end = minimum(first + run, chunks + 1);
u32 total = 0, sum = 0;
for (u32 each = first; each < end; ++each) total += below(at, each, block);
EACH(round, 5) {
  const u32 other = shuffle_xor(total, 1 << round);
  total += other;
  if (thread >> round & 1) sum += other;
}
if (thread == 0) below(at, 0, block) = 0;
for (u32 each = first; each < end; ++each) below(at, each, block) = sum += below(at, each, block);
)cuda";

/// A choice comes after the keys up to its own in earlier chunks, and after the lesser ones in later chunks.
inline constexpr std::string_view place_choices = R"cuda(
constexpr int width = 1, lanes = 1;
SHARED u32 keys[chunk];
load_keys(at, keys);
const auto all_below = [&](u32 bound) { return chunks > 1 ? below(at, chunks, bound) : count_before(keys, bound, 0); };
for (Index expert = block * threads + thread; expert < experts; expert += chunks * threads) {
  const Lanes<i32, 1> r$counts = {{i32(all_below(expert + 1) - all_below(expert))}};
  $store_count
}
const Index choice = block * chunk + thread;
if (choice >= choices) return;
const u32 key = keys[thread];
Index row = count_before(keys, key, thread);
if (chunks > 1) row += below(at, block, key + 1) + all_below(key) - below(at, block + 1, key);
const Lanes<i32, 1> r$tokens = {{i32(choice / $k)}}, r$permutation = {{i32(choice)}}, r$inverse = {{i32(row)}};
$store_by_row
$store_inverse
)cuda";

inline Program routing_program(const Dataflow& flow) {
  const Node& node = flow.producer(flow.anchors().front());
  const Value& choices = flow[node.inputs[0]];
  const std::int64_t experts = node.op.as<SortByExpert>()->experts;
  const int chunk = static_cast<int>(std::clamp<std::int64_t>(round_up(choices.elements(), 32), 32, 256));
  const std::int64_t chunks = std::max<std::int64_t>(ceil_div(choices.elements(), chunk), 1);
  const Space by_choice{choices.dims, {{"choice", {0, 1}}}};
  const auto store = [&](const Space& space, std::initializer_list<int> ports) {
    Values wanted;
    for (const int port : ports) {
      if (contains(flow.outputs(), node.outputs[port])) wanted.push_back(node.outputs[port]);
    }
    return Body(flow, space).evaluate(wanted);
  };

  Program program = start_program(flow);
  program.source += fill(routing_functions, {{"choices", choices.elements()},
                                             {"experts", experts},
                                             {"chunk", chunk},
                                             {"chunks", chunks},
                                             {"choice", element_of(flow, node.inputs[0], by_choice)}});
  if (chunks > 1) {
    program.workspace_bytes = (chunks + 1) * (experts + 2) * sizeof(std::uint32_t);
    program.add_stage({"weft_count_keys", chunks, chunk}, count_keys);
    program.add_stage({"weft_sum_key_counts", experts + 2, 32}, sum_key_counts);
  }
  const Space by_row{{choices.elements()}, {{"row", {0}}}};
  program.add_stage(
      {"weft_place_choices", chunks, chunk},
      fill(place_choices, {{"counts", node.outputs[SortByExpert::counts]},
                           {"tokens", node.outputs[SortByExpert::tokens]},
                           {"permutation", node.outputs[SortByExpert::permutation]},
                           {"inverse", node.outputs[SortByExpert::inverse]},
                           {"k", std::max<std::int64_t>(choices.dim(1), 1)},
                           {"store_count", store({{experts}, {{"expert", {0}}}}, {SortByExpert::counts})},
                           {"store_by_row", store(by_row, {SortByExpert::tokens, SortByExpert::permutation})},
                           {"store_inverse", store(by_choice, {SortByExpert::inverse})}}));
  return program;
}

inline Offer offer_routing(Variants variants) {
  if (variants.flow().step().ir.node_count() > 1) return decline("sort_by_expert fuses with nothing");
  variants.add("counting sort", 4, routing_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
