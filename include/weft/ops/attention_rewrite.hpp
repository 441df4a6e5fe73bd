// Brings attention into canonical form. Ordinary ops do whatever is cheap beside it, so that engines need not.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>
#include <utility>
#include <vector>

#include "weft/ir/symbols.hpp"
#include "weft/ops/attention_form.hpp"
#include "weft/ops/compact_pages.hpp"
#include "weft/ops/reduction.hpp"

namespace weft::detail {

/// Constructing it emits the canonical shared operands. The op then adds its own, and puts its results right.
class AttentionRewrite {
  using enum PointwiseMode;
  using Port = Attention::Input;

 public:
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  /// In each sequence, the rows from `first` up to, and without, `last`. They are [batch] or numbers.
  struct Rows {
    ValueId first = none;
    ValueId last = none;  ///< `none` stands for all rows.
    Port offsets = Port::ragged_offsets_q;
  };

  AttentionRewrite(Emitter& e, const Attention& op, bool is_forward)
      : form(op),
        size(op.sizes(e, e.node())),
        inputs(e.node().inputs),
        is_ranged(symbols_of(e.ir()).is_ranged(size.scores()) ||
                  (has(Port::page_table) && symbols_of(e.ir()).is_ranged(e[inputs[Port::k]].dims))),
        e_(e) {
    type = promote(e[inputs[Port::q]].type, promote(e[inputs[Port::k]].type, e[inputs[Port::v]].type));
    if (is_fp8(type)) type = e[e.output()].type == bf16 ? bf16 : f16;  // either holds every 8-bit float
    form.guards_itself = op.has_own_offsets() || op.has_maxima || (is_forward && should_guard_itself());
    form.values_in_keys = form.guards_itself && are_values_in_keys();
    for (const int port : {Port::q, Port::k, Port::v}) {
      const bool stays = port != Port::q && form.guards_itself && has_fp8_keys();
      inputs[port] = folded(inputs[port], stays ? e[inputs[port]].type : type);
    }
    move_sign_to_queries();
    join_mask_to_bias();
    if (ValueId& blocks = inputs[Port::block_mask]; blocks != none) blocks = folded(blocks, e[blocks].type);
    inputs[Port::alibi_slopes] = shaped(inputs[Port::alibi_slopes], {size.heads}, e.node().compute);
    for (const int port : {Port::dropout_seed, Port::dropout_offset}) {
      inputs[port] = op.dropout != 0 ? shaped(inputs[port], {}, i64) : none;
    }
    if (form.guards_itself) {
      if (has_table_pair()) split_table_pair();
      inputs[Port::sinks] = shaped(inputs[Port::sinks], {size.heads}, e.node().compute);
      for (const int port : {Port::seq_len_q, Port::seq_len_kv, Port::ragged_offsets_q}) {
        if (has(port)) inputs[port] = emit_reshape(e, inputs[port], {e[inputs[port]].elements()});
      }
    } else {
      sinks = shaped(std::exchange(inputs[Port::sinks], none), {1, size.heads, 1, 1}, e.node().compute);
      clamp_sequences();
    }
    if (may_go_to_cudnn()) count_starts();
    drop_idle_bounds();
    if (!form.guards_itself) end_keys_at_the_bound();
    if (has(Port::page_table) && may_go_to_cudnn() && size.keys > 0 && !reads_key_positions()) compact_pages();
    form.is_canonical = true;
    form.is_plain = !has_extras() && form.dropout == 0;
    form.library_dropout = form.dropout != 0 && suits_library_dropout();
    // cuDNN adds the offset to a counter for each thread, so near offsets would give the same draws in other places.
    constexpr std::int64_t spread = 0x1e3779b97f4a7c15;
    if (form.library_dropout)
      inputs[Port::dropout_offset] = apply(mul, inputs[Port::dropout_offset], e_.integer(spread));
  }

  Attention form;
  AttentionSizes size;
  std::vector<ValueId> inputs;
  bool is_ranged;        ///< Then it is not for cuDNN, and needs none of the care that cuDNN does.
  DataType type;         ///< Of q, and of k and v unless they stay 8-bit floats.
  ValueId sign = none;   ///< What q was multiplied by, if anything.
  ValueId sinks = none;  ///< [1, heads, 1, 1]

  bool has(int port) const { return inputs[port] != none; }

  /// `id` as [batch, heads, length, head].
  ValueId folded(ValueId id, DataType to) { return shaped(id, attention_dims(e_[id].dims), to); }

  Rows queries() const { return {none, query_lengths_, Port::ragged_offsets_q}; }
  Rows keys() const { return {none, inputs[Port::seq_len_kv], Port::ragged_offsets_kv}; }

  /// The queries that the lengths and the bounds leave a key. cuDNN gives NaN for the others.
  Rows seeing_queries() {
    Rows rows = queries();
    if (rows.last == none) return rows;
    if (is_ranged) return e_.input(Port::seq_len_q) != none || has(rows.offsets) ? rows : Rows{};
    if (form.has_every_page) return {none, inputs[Port::seq_len_q], rows.offsets};
    const ValueId key_count = inputs[Port::seq_len_kv];
    if (form.bottom_right && form.right) {
      const ValueId right = e_.integer(*form.right);
      rows.first = apply(sub, apply(max, apply(sub, rows.last, key_count), right), right);
    } else if (!form.bottom_right && form.left) {
      const ValueId left = e_.integer(*form.left);
      rows.last = apply(add, apply(min, apply(sub, rows.last, left), key_count), left);
    }
    rows.last = apply(mul, rows.last, apply(min, key_count, e_.integer(1)));
    return rows;
  }

  /// The keys of the sequences that have a query.
  Rows seen_keys() {
    Rows rows = keys();
    if (rows.last != none) rows.last = apply(mul, rows.last, apply(min, inputs[Port::seq_len_q], e_.integer(1)));
    return rows;
  }

  /// `id` with `filler` outside `rows`.
  ValueId within(ValueId id, const Rows& rows, double filler = 0) {
    if (rows.last == none) return id;
    const bool is_ragged = has(rows.offsets);
    ValueId row = e_.add(Pointwise{.mode = gen_index, .axis = 2}, {is_ragged ? column_of(rows.offsets) : id});
    if (is_ragged) row = apply(sub, row, by_batch(e_.add(Slice{0, 0, size.batch}, {inputs[rows.offsets]})));
    ValueId inside = apply(logical_and, apply(cmp_ge, row, rows.first != none ? by_batch(rows.first) : e_.integer(0)),
                           apply(cmp_lt, row, by_batch(rows.last)));
    if (is_ragged) inside = e_.add(Reduce{ReductionMode::max, {0}}, {inside});
    return typed(e_[id].type, e_[id].dims, binary_select, {id, e_.literal(filler), inside});
  }

  /// Clears the padding of operand `port`. Tensor-core kernels multiply it by 0, which would let a NaN through.
  void clear_padding(int port, const Rows& rows) {
    if (may_go_to_cudnn() && !has(rows.offsets)) inputs[port] = within(inputs[port], rows);
  }

  /// Whether cuDNN may take the node with its bounds or its bias. Weft's own kernels need no hidden key cleared.
  bool may_mask_in_cudnn() const {
    return may_go_to_cudnn() && size.queries > 1 && !form.is_custom() && (form.dropout == 0 || form.library_dropout);
  }

  /// Clears the keys that lie after the last query's right bound, unless lengths already end there.
  void clear_keys_past_the_bound(int port) {
    if (has(Port::seq_len_kv) || form.bottom_right || !form.right) return;
    if (is_ranged ? size.queries == size.keys : size.queries + *form.right >= size.keys) return;
    const ValueId position = e_.add(Pointwise{.mode = gen_index, .axis = 2}, {inputs[port]});
    clear_unless(port, apply(cmp_lt, position, e_.integer(size.queries + *form.right)));
  }

  /// Clears the keys that the bias hides from every query. cuDNN adds the bias to the score, so that goes for k too.
  void clear_masked_keys() {
    if (form.finite_keys || !has(Port::bias) || !may_mask_in_cudnn() || e_[inputs[Port::bias]].type != type) return;
    const Dims dims = e_[inputs[Port::bias]].dims;
    const std::int64_t groups = e_[inputs[Port::k]].dim(1);
    const bool is_packed = has(Port::ragged_offsets_q) || has(Port::ragged_offsets_kv) || has(Port::page_table);
    if (is_packed || element_count(size.scores()) == 0 || dims[3] == 1 || groups != e_[inputs[Port::v]].dim(1)) {
      return;
    }
    const auto highest_row = [&](ValueId id) {
      return e_[id].dim(2) > 1 ? e_.add(Reduce{ReductionMode::max, {2}}, {id}) : id;
    };
    const std::int64_t heads = dims[1] > 1 ? groups : 1;
    const ValueId by_head = highest_row(inputs[Port::bias]);
    const ValueId by_group = highest_row(emit_reshape(e_, by_head, {dims[0], heads, dims[1] / heads, dims[3]}));
    const ValueId highest = emit_reshape(e_, by_group, {dims[0], heads, dims[3], 1});
    const ValueId is_seen = apply(cmp_neq, highest, e_.literal(-infinity));
    for (const int port : {Port::k, Port::v}) clear_unless(port, is_seen);
  }

  /// What the canonical node writes for result `port`: that itself, if it `is_final` and has a canonical form.
  ValueId result(int port, bool is_final, bool is_data = true) {
    const Value& target = e_[e_.output(port)];
    const bool has_data_type = is_data && (target.type == type || form.library_dropout);
    const DataType own = has_data_type ? type : e_.node().compute;
    const bool fits = is_final && target.type == own && target.rank() == 4;
    return fits || target.overwrites != none ? e_.output(port) : e_.declare(own, attention_dims(target.dims));
  }

  void deliver(int port, ValueId id) {
    if (id != e_.output(port)) e_.define({e_.output(port)}, Reshape{e_[e_.output(port)].dims}, {id});
  }

  ValueId apply(PointwiseMode mode, ValueId a, ValueId b) { return emit(e_, mode, {a, b}); }

 private:
  bool may_go_to_cudnn() const { return is_half(type) && !is_ranged && !form.guards_itself; }

  bool has_table_pair() const {
    return has(Port::page_table) && Attention::is_table_pair(e_[inputs[Port::page_table]]);
  }

  /// Tables that the caller has joined to make the pair are read where they are.
  void split_table_pair() {
    const ValueId pair = inputs[Port::page_table];
    const Dims dims = {e_[pair].dim(0), e_[pair].dim(2)};
    std::vector<ValueId> tables;
    if (const NodeId producer = e_[pair].producer; producer != none) {
      const Node& node = e_.ir().nodes[producer];
      const auto is_one_table = [&](ValueId id) { return e_[id].dim(1) == 1 && e_[id].type == e_[pair].type; };
      if (node.op.as<Concat>() != nullptr && std::ranges::all_of(node.inputs, is_one_table)) tables = node.inputs;
    }
    if (tables.empty()) tables = {e_.add(Slice{1, 0, 1}, {pair}), e_.add(Slice{1, 1, 2}, {pair})};
    inputs[Port::page_table] = emit_reshape(e_, tables[0], dims);
    inputs[Port::v_page_table] = emit_reshape(e_, tables[1], dims);
  }

  /// Whether k and v are 8-bit floats, in rows of whole vectors.
  bool has_fp8_keys() const {
    const auto suits = [&](Port port) {
      return is_fp8(e_[inputs[port]].type) && e_[inputs[port]].dim(-1) % default_alignment == 0;
    };
    return suits(Port::k) && suits(Port::v);
  }

  /// Whether the passes that clear the padding for cuDNN cost more than its lead over flash attention. They grow with
  /// the keys, and the lead with their square. Flash attention needs many rows to fill a GPU.
  bool is_quicker_without_clearing() const {
    constexpr std::int64_t many_rows = 1 << 15;
    constexpr std::int64_t most_keys = 2048;
    return size.keys <= most_keys && size.batch * size.heads * size.queries >= many_rows;
  }

  /// The form is for ragged queries, for each use of a cache that cuDNN would refuse or take only after a copy, and for
  /// short sequences and many short windows whose options would cost further steps.
  bool should_guard_itself() const {
    constexpr std::int64_t few = 16;
    constexpr std::int64_t widest_library_head = 256;
    if (has(Port::ragged_offsets_kv)) return false;
    if (has(Port::ragged_offsets_q) || has_table_pair()) return true;
    if (!is_half(type) || form.dropout != 0) return false;
    const bool is_paged = has(Port::page_table);
    const bool has_few_queries = size.queries <= few && !symbols_of(e_.ir()).is_ranged(size.queries);
    const bool is_cache = is_paged || (has(Port::seq_len_kv) && (form.bottom_right || has_few_queries));
    if (has_fp8_keys() || e_[inputs[Port::k]].dim(-1) > widest_library_head) return is_cache || has_few_queries;
    if (is_ranged) return is_cache;
    if (is_cache) return size.queries > 1 && (is_paged ? reads_key_positions() : has_few_queries);
    const std::int64_t head = std::max(e_[inputs[Port::k]].dim(-1), e_[inputs[Port::v]].dim(-1));
    const bool has_padding = has(Port::seq_len_q) || has(Port::seq_len_kv);
    if (has_padding && is_quicker_without_clearing()) return true;
    const bool needs_steps = has(Port::bias) || has(Port::mask) || has(Port::sinks) || has_padding;
    return needs_steps && Attention::is_short_window(size.keys, head) &&
           Attention::are_many_windows(size.batch * size.heads);
  }

  bool are_values_in_keys() const {
    const Value& values = e_[inputs[Port::v]];
    if (has_table_pair() || form.has_offsets(Attention::k_part) || form.has_offsets(Attention::v_part)) return false;
    if (inputs[Port::v] == inputs[Port::k]) return true;
    if (values.producer == none || values.type != e_[inputs[Port::k]].type) return false;
    const Node& node = e_.ir().nodes[values.producer];
    const auto* slice = node.op.as<Slice>();
    return slice != nullptr && node.inputs[0] == inputs[Port::k] && slice->axis == values.rank() - 1 &&
           slice->start == 0 && slice->step == 1;
  }

  ValueId shaped(ValueId id, const Dims& dims, DataType to) {
    return id == none ? none : emit_reshape(e_, emit_cast(e_, id, to), dims);
  }

  ValueId typed(DataType to, const Dims& dims, PointwiseMode mode, std::vector<ValueId> operands) {
    const ValueId result = e_.declare(to, dims);
    emit_into(e_, result, mode, std::move(operands));
    return result;
  }

  void clear_unless(int port, ValueId is_kept) {
    inputs[port] = typed(type, e_[inputs[port]].dims, binary_select, {inputs[port], e_.literal(0), is_kept});
  }

  ValueId by_batch(ValueId id) { return emit_reshape(e_, id, {size.batch, 1, 1, 1}); }

  /// A tensor [1, 1, tokens, 1].
  ValueId column_of(Port offsets) {
    const ValueId data = inputs[offsets == Port::ragged_offsets_q ? Port::q : Port::k];
    return e_.add(Slice{3, 0, 1}, {e_.add(Slice{1, 0, 1}, {data})});
  }

  /// `id` as i32, from `least` to `most`.
  ValueId clamped(ValueId id, const Dims& dims, std::int64_t least, std::int64_t most) {
    return typed(i32, dims, min, {apply(max, emit_reshape(e_, id, dims), e_.integer(least)), e_.integer(most)});
  }

  /// q times -1, 0 or 1 is exact, where q times the whole scale would round.
  void move_sign_to_queries() {
    ValueId& scale = inputs[Port::scale];
    const ValueId zero = e_.literal(0);
    if (const std::optional<Number> number = e_[scale].literal) {
      if (!(number->real <= 0)) return;
      sign = e_.literal(number->real == 0 ? 0 : -1);
      scale = e_.literal(number->real == 0 ? 1 : -number->real);
    } else {
      const ValueId real = shaped(scale, {}, e_.node().compute);
      scale = emit(e_, binary_select, {e_.literal(1), emit(e_, abs, {real}), apply(cmp_eq, real, zero)});
      sign = emit(e_, binary_select, {e_.literal(-1), apply(cmp_gt, real, zero), apply(cmp_lt, real, zero)});
    }
    inputs[Port::q] = typed(type, e_[inputs[Port::q]].dims, mul, {inputs[Port::q], sign});
  }

  /// `id` with size 1 where the caller broadcast it by a stride of 0, so that no copy of it holds all scores.
  ValueId distinct(ValueId id) {
    const Value& given = e_[id];
    if (!given.is_input() || given.rank() > 4) return id;
    for (int axis = 0; axis < given.rank(); ++axis) {
      if (given.dims[axis] > 1 && strides_of(given)[axis] == 0) id = e_.add(Slice{axis, 0, 1}, {id});
    }
    return id;
  }

  /// A huge negative bias without its mantissa. cuDNN subtracts the rounded product of a row's maximum and log2(e) from
  /// exact ones, and unless that is a power of two the difference overflows in the exponential.
  ValueId tamed(ValueId bias) {
    const Dims dims = e_[bias].dims;
    const auto real = [&](PointwiseMode mode, std::vector<ValueId> operands) {
      return typed(f32, dims, mode, std::move(operands));
    };
    constexpr double slack = 1e-3;  // more than the logarithm's error, and less than a step of bf16
    const ValueId bits = real(mul, {real(log, {real(neg, {bias})}), e_.literal(std::numbers::log2e)});
    const ValueId exponent = real(min, {real(floor, {real(add, {bits, e_.literal(slack)})}), e_.literal(126)});
    const ValueId power = real(neg, {real(pow, {e_.literal(2), exponent})});
    const ValueId is_huge =
        apply(logical_and, apply(cmp_lt, bias, e_.literal(-0x1p30)), apply(cmp_gt, bias, e_.literal(-infinity)));
    return typed(bf16, dims, binary_select, {power, bias, is_huge});
  }

  void join_mask_to_bias() {
    ValueId& bias = inputs[Port::bias];
    if (bias != none) bias = folded(distinct(bias), e_[bias].type);
    if (bias != none && may_go_to_cudnn() && type == bf16 && e_[bias].type == bf16) bias = tamed(bias);
    if (!has(Port::mask)) return;
    const ValueId mask = folded(distinct(std::exchange(inputs[Port::mask], none)), boolean);
    const ValueId kept = bias != none ? bias : e_.literal(0);
    bias = typed(bias != none ? e_[bias].type : type, broadcast(e_[kept].dims, e_[mask].dims).value_or(Dims{}),
                 binary_select, {kept, e_.literal(-infinity), mask});
  }

  void clamp_sequences() {
    ValueId& of_queries = inputs[Port::seq_len_q];
    ValueId& of_keys = inputs[Port::seq_len_kv];
    of_queries = lengths(of_queries, Port::ragged_offsets_q, Port::q, size.queries);
    of_keys = lengths(of_keys, Port::ragged_offsets_kv, Port::k, size.keys);
    ValueId model = of_queries != none ? of_queries : of_keys;  // lends its shape to the lengths that are left out
    if (model == none && has(Port::page_table)) model = e_.add(Slice{1, 0, 1}, {inputs[Port::page_table]});
    if (model == none) return;
    if (of_queries == none) of_queries = clamped(model, {size.batch}, size.queries, size.queries);
    if (of_keys == none) of_keys = clamped(model, {size.batch}, size.keys, size.keys);
    query_lengths_ = of_queries;
  }

  /// Under a top-left diagonal, no query sees a key after the last one's right bound.
  void end_keys_at_the_bound() {
    ValueId& of_keys = inputs[Port::seq_len_kv];
    if (of_keys == none || form.bottom_right || !form.right) return;
    const ValueId right = e_.integer(*form.right);
    of_keys = apply(add, apply(min, apply(sub, of_keys, right), query_lengths_), right);
  }

  bool reads_key_positions() const {
    return form.left || form.right || has(Port::bias) || has(Port::alibi_slopes) || form.dropout != 0 ||
           form.is_custom();
  }

  /// Hides the absent pages by leaving them out, which cuDNN cannot do itself. That one step also clamps the lengths.
  void compact_pages() {
    const auto given = [&](Port port) { return emit_reshape(e_, e_.input(port), {size.batch}); };
    const Dims pool = e_[inputs[Port::k]].dims;
    const std::vector<ValueId> operands = {inputs[Port::page_table],
                                           has(Port::ragged_offsets_q) ? query_lengths_ : given(Port::seq_len_q),
                                           given(Port::seq_len_kv)};
    std::vector<ValueId> results;
    for (const Port port : {Port::page_table, Port::seq_len_q, Port::seq_len_kv}) {
      inputs[port] = results.emplace_back(e_.declare(i32, e_[inputs[port]].dims));
    }
    e_.define(results, CompactPages{pool[0], pool[2], size.queries}, operands);
    form.has_every_page = true;
  }

  /// The lesser of the `given` lengths and those between the offsets, which it clamps.
  ValueId lengths(ValueId given, Port offsets, Port data, std::int64_t longest) {
    ValueId length = emit_reshape(e_, given, {size.batch});
    if (ValueId& starts = inputs[offsets]; starts != none) {
      starts = clamped(starts, {size.batch + 1}, 0, e_[inputs[data]].dim(2));
      const ValueId room =
          apply(sub, e_.add(Slice{0, 1, size.batch + 1}, {starts}), e_.add(Slice{0, 0, size.batch}, {starts}));
      length = length == none ? room : apply(min, length, room);
    }
    return length == none ? none : clamped(length, {size.batch}, 0, longest);
  }

  void count_starts() {
    const auto starts = [&](Port offsets, Port heads, std::int64_t head) {
      if (!has(offsets)) return none;
      return apply(mul, emit_cast(e_, inputs[offsets], i64), e_.integer(e_[inputs[heads]].dim(1) * head));
    };
    const std::int64_t key_size = e_[inputs[Port::k]].dim(3);
    const std::int64_t value_size = e_[inputs[Port::v]].dim(3);
    inputs[Port::q_starts] = starts(Port::ragged_offsets_q, Port::q, key_size);
    inputs[Port::k_starts] = starts(Port::ragged_offsets_kv, Port::k, key_size);
    inputs[Port::v_starts] = starts(Port::ragged_offsets_kv, Port::v, value_size);
    inputs[Port::o_starts] = starts(Port::ragged_offsets_q, Port::q, value_size);
    inputs[Port::stats_starts] = starts(Port::ragged_offsets_q, Port::q, 1);
  }

  bool has_lengths() const { return has(Port::seq_len_q) || form.guards_itself; }

  void drop_idle_bounds() {
    if (!has_lengths() && size.queries == size.keys) form.bottom_right = false;
    const std::int64_t before = (form.bottom_right ? size.keys : size.queries) - 1;  // the most keys left of a diagonal
    const std::int64_t after = (form.bottom_right ? size.queries : size.keys) - 1;
    if (form.left >= before) form.left.reset();
    if (form.right >= after) form.right.reset();
    if (!form.left && !form.right && !has(Port::alibi_slopes)) form.bottom_right = false;
  }

  /// Whether there is more to it than dropout and a top-left causal mask.
  bool has_extras() const {
    return has(Port::bias) || has(Port::alibi_slopes) || has_lengths() || form.bottom_right || form.left ||
           form.right > 0 || form.soft_cap != 0 || form.is_custom();
  }

  /// The forms that cuDNN takes both ways.
  bool suits_library_dropout() const {
    constexpr std::int64_t tile = 64;
    constexpr std::int64_t max_grid_size = 65535;
    const Value& keys = e_[inputs[Port::k]];
    const std::optional<Number>& scale = e_[inputs[Port::scale]].literal;
    return is_half(type) && e_.node().compute == f32 && !has_extras() && keys.dims == e_[inputs[Port::v]].dims &&
           (keys.dim(3) == 64 || keys.dim(3) == 128) && element_count(size.scores()) > 0 && size.queries % tile == 0 &&
           size.keys % (2 * tile) == 0 && std::max(size.batch, size.heads) <= max_grid_size &&
           (!scale || std::isnormal(static_cast<float>(scale->real)));
  }

  Emitter& e_;
  ValueId query_lengths_ = none;  // clamped; after `compact_pages` the operand is 0 where there is no key
};

}  // namespace weft::detail
