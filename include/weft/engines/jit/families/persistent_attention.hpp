// Attention over a cache on tensor cores, scheduled on the GPU from the lengths.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/families/attention_problem.hpp"
#include "weft/engines/jit/families/persistent_attention_shape.hpp"

namespace weft::detail::jit {

class PersistentAttentionWriter : AttentionProblem {
  using Op = Attention;

 public:
  /// Packed heads have one entry of the block mask.
  PersistentAttentionWriter(const Dataflow& flow, const Gpu& gpu) : AttentionProblem(flow), gpu_(gpu) {
    if (has(Op::block_mask)) packed_heads_ = std::gcd(packed_heads_, readers_of(input(Op::block_mask)));
    takes_any_cache_ = has_table_pair() && !flow.step().is_ranged();
  }

  /// The best guess comes first. There are none if the step is not of a kind that this kernel takes.
  std::vector<PersistentShape> shapes() const {
    return is_served() ? persistent_shapes(rows(), gpu_) : std::vector<PersistentShape>{};
  }

  /// On a cache it is as fast as cuDNN, and its results repeat. Elsewhere only tuning prefers it to cuDNN.
  double roofline_factor() const {
    const bool decodes = size_.queries == 1 && (has(Op::page_table) || has(Op::seq_len_kv));
    return op_.guards_itself || decodes ? 1.15 : 2;
  }

  CacheRows rows() const {
    CacheRows made = {static_cast<int>(input(Op::k).dim(3)), static_cast<int>(input(Op::v).dim(3)),
                      is_fp8(input(Op::k).type), false};
    made.values_in_keys = op_.values_in_keys && made.is_wide();
    return made;
  }

  Program program(const PersistentShape& shape) const {
    constexpr int scheduling_threads = 512;
    constexpr int merging_threads = 1024;
    Program program = start({"attention/persistent/kernel.cuh"});
    const Room room = room_for(shape);
    program.shared_bytes = shape.shared_bytes(rows());
    program.workspace_bytes = room.bytes;
    Struct config("Config");
    add_tiles(config, shape);
    add_schedule(config, shape, room);
    add_loads(program, config, shape);
    program.define(config);

    const auto instance = [](std::string_view name, const auto&... more) {
      return template_id(text("attention::persistent::", name), "Problem", "Config", more...);
    };
    if (!is_lone() && !is_ranked(shape))
      program.add_kernel({"weft_attention_schedule", 1, scheduling_threads}, instance("ListedSchedule") + "::make");
    program.add_kernel({"weft_persistent_attention", room.blocks, shape.threads(), shape.threads()},
                       instance("persistent_attention"));
    if (may_split(shape)) {
      const std::int64_t units = room.partials / 2 * ceil_div(input(Op::v).dim(3), 128);
      program.add_kernel({"weft_attention_merge", std::clamp<std::int64_t>(units / 8, 1, room.blocks), merging_threads,
                          merging_threads},
                         instance("merge_splits", merging_threads));
    }
    return program;
  }

 private:
  static constexpr std::int64_t most_even_tiles = 32;

  /// What the grid and the workspace have room for, at the largest sizes.
  struct Room {
    std::int64_t blocks, spare_tasks, tasks, partials, bytes;
  };

  std::int64_t most(std::int64_t number) const { return sized(number).most(); }
  bool has_table_pair() const { return has(Op::page_table) && has(Op::v_page_table); }
  bool is_lone() const { return size_.batch == 1; }
  std::int64_t head_groups() const { return size_.heads / packed_heads_; }
  std::int64_t tokens() const { return most(query_rows()); }
  std::int64_t key_tiles(const PersistentShape& shape) const { return ceil_div(most(size_.keys), shape.width); }

  /// Of all sequences, for one group of heads.
  std::int64_t strips(int height) const {
    const std::int64_t batch = most(size_.batch);
    return std::min(batch * ceil_div(most(size_.queries) * packed_heads_, height),
                    tokens() * packed_heads_ / height + batch);
  }

  bool has_one_strip(const PersistentShape& shape) const {
    return most(size_.queries) * packed_heads_ <= shape.height(rows());
  }

  /// Whether no item is long, and there are enough to share evenly. Splits would then seldom repay their merge. With
  /// ragged offsets or ranges the sizes do not tell how many items a run has.
  ///
  /// One long request among short ones is slower unsplit, so a cache is left whole only in cudnn-frontend's forms.
  bool has_even_items(const PersistentShape& shape) const {
    constexpr std::int64_t many_rounds = 4;
    if (has(Op::ragged_offsets_q) || flow_.step().is_ranged() || key_tiles(shape) > most_even_tiles) return false;
    const bool is_cache = has(Op::page_table) || size_.queries < size_.keys;
    if (is_cache && !has_table_pair() && !op_.has_own_offsets()) return false;
    const std::int64_t items = strips(shape.height(rows())) * head_groups();
    const bool fills_rounds = 5 * items >= 4 * round_up(items, gpu_.multiprocessors);
    return items >= many_rounds * gpu_.multiprocessors || (has_one_strip(shape) && fills_rounds);
  }

  bool may_split(const PersistentShape& shape) const { return key_tiles(shape) > 1 && !has_even_items(shape); }

  /// Whether each block sorts the sequences for itself, in the registers of one warp.
  bool is_ranked(const PersistentShape& shape) const {
    constexpr std::int64_t most_sequences = 256;
    return has_even_items(shape) && has_one_strip(shape) && size_.batch <= most_sequences;
  }

  bool is_served() const {
    constexpr std::int64_t widest_keys = 1024;
    constexpr std::int64_t widest_values = 512;
    if (!is_forward() || !is_half(input(Op::q).type) || node_.compute != f32 || op_.dropout != 0 || !op_.softmax)
      return false;
    if (has(Op::ragged_offsets_kv) || !can_copy(Op::q) || !can_copy(Op::k) || !can_copy(Op::v)) return false;
    const std::int64_t values = input(Op::v).dim(3);
    if (input(Op::k).dim(3) > widest_keys || values > widest_values || (rows().is_wide() && values % 128 != 0))
      return false;
    const bool is_window = Op::is_short_window(most(size_.keys), std::max(input(Op::k).dim(3), values));
    if (is_window && !rows().is_8_bit && !has(Op::page_table) && !has(Op::ragged_offsets_q)) return false;
    // Items are counted in 32 bits, also if ragged offsets fall, and each sequence has all tokens.
    const std::int64_t items = most(size_.batch) * head_groups() * ceil_div(most(size_.queries) * packed_heads_, 64);
    return items < std::numeric_limits<std::int32_t>::max() && (op_.guards_itself || pays_for_few_queries());
  }

  /// Flash attention would leave much of the GPU idle, on keys that are worth splitting.
  bool pays_for_few_queries() const {
    constexpr std::int64_t long_keys = 1024;
    const bool fills_gpu = strips(64) * head_groups() >= gpu_.multiprocessors;
    return most(size_.keys) >= long_keys &&
           (has(Op::page_table) || (!fills_gpu && most(size_.queries) * packed_heads_ <= 64));
  }

  Room room_for(const PersistentShape& shape) const {
    constexpr std::int64_t split_items = 3;  // for each block, if their strips are full
    constexpr std::int64_t cuts = 16;
    constexpr std::int64_t entry_bytes = 16;
    const int height = shape.height(rows());
    // One split for each multiprocessor does for a cache of any size. A general plan has as much room as its exact
    // ones.
    const std::int64_t most_splits =
        has_table_pair() ? gpu_.multiprocessors : std::min(key_tiles(shape), cuts * gpu_.multiprocessors);
    const std::int64_t splits = may_split(shape) ? most_splits : 1;
    Room room{};
    room.blocks = std::min<std::int64_t>(gpu_.multiprocessors, strips(height) * head_groups() * splits);
    room.spare_tasks = cuts * room.blocks;
    room.tasks = strips(height) + room.spare_tasks;
    room.partials = splits > 1 ? std::min(split_items * room.blocks * height, tokens() * size_.heads * splits) : 1;
    const std::int64_t entries = most(size_.batch) + room.tasks + room.partials / size_.heads / 2 + 1;
    room.bytes = round_up(room.partials * 4 * (input(Op::v).dim(3) + 2), entry_bytes) + (entries + 1) * entry_bytes;
    return room;
  }

  void add_tiles(Struct& config, const PersistentShape& shape) const {
    config.constant("keys_are_outer", false)
        .constant("is_wide", rows().is_wide())
        .constant("values_in_keys", rows().values_in_keys)
        .constant("consumers", shape.consumers)
        .constant("height", shape.height(rows()))
        .constant("width", shape.width)
        .constant("stages", shape.stages)
        .constant("staged_tiles", shape.staged_tiles)
        .constant("ping_pong", false)
        .constant("grain", static_cast<int>(std::gcd(op_.block_keys, shape.width)))
        .constant("uses_wgmma", gpu_.architecture == 90)
        .constant("moves_registers", gpu_.architecture == 90)
        .constant("consumer_registers", shape.consumer_registers())
        .constant("helper_registers", PersistentShape::helper_registers)
        .constant("shared_bytes", shape.shared_bytes(rows()));
  }

  /// The rates are those of one of an H100's multiprocessors, in each cycle.
  void add_schedule(Struct& config, const PersistentShape& shape, const Room& room) const {
    constexpr int products = 1430;  // of two elements: 70% of the peak
    constexpr int bytes = 13;
    constexpr int merged_columns = 300;  // by the whole GPU
    constexpr int item_cycles = 3000;
    constexpr int merge_cycles = 2500;
    const CacheRows cache = rows();
    const auto count = [&](std::string_view name, std::int64_t value) { config.constant("u32", name, text(value)); };
    count("blocks", room.blocks);
    count("max_sequences", most(size_.batch));
    count("spare_tasks", room.spare_tasks);
    count("max_tasks", room.tasks);
    count("max_partials", room.partials);
    const auto priorities = static_cast<std::uint64_t>((most_even_tiles + 2) * round_up(most(size_.batch), 32));
    config.constant("is_lone", is_lone())
        .constant("is_ranked", is_ranked(shape))
        .constant("priority_bits", static_cast<int>(std::bit_width(priorities - 1)))
        .constant("u64", "workspace_bytes", text(room.bytes))
        .constant("product_cycles",
                  shape.height(cache) * shape.width * (cache.key_size + cache.value_size) / products + 1)
        .constant("memory_cycles", shape.width * cache.bytes() / bytes)
        .constant("item_cycles", item_cycles)
        .constant("merge_cycles", merge_cycles)
        .constant("f32", "partial_cycles", text(cache.value_size, ".f / ", merged_columns));
  }

  /// A box is a part of one warp's rows, lies in one page, and is made of whole periods of the swizzle. A tensor map
  /// with ranged strides would keep the plan from being one CUDA graph.
  void add_loads(Program& program, Struct& config, const PersistentShape& shape) const {
    const int box = static_cast<int>(std::gcd(shape.width / 4, has(Op::page_table) ? input(Op::k).dim(2) : 0));
    const std::optional<TensorMap> keys = tensor_map(Op::k, box, 1);
    const std::optional<TensorMap> values = rows().values_in_keys ? keys : tensor_map(Op::v, box, 1);
    const bool uses_tma = gpu_.architecture == 90 && box % 8 == 0 && keys && values && keys->serves_smaller_sizes() &&
                          values->serves_smaller_sizes() && has_room_for_maps(program);
    config.constant("box", uses_tma ? box : 0);
    if (uses_tma) add_tensor_maps(program, config, *keys, *values);
  }

  const Gpu& gpu_;
};

inline void add_persistent_variants(Variants& variants) {
  const Gpu& gpu = variants.target().gpu;
  const PersistentAttentionWriter writer(variants.flow(), gpu);
  for (const PersistentShape& shape : writer.shapes()) {
    variants.add("persistent attention, " + shape.label(writer.rows()), writer.roofline_factor(),
                 [shape, gpu](const Dataflow& step) { return PersistentAttentionWriter(step, gpu).program(shape); });
  }
}

}  // namespace weft::detail::jit
