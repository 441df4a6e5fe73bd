// What every attention kernel is told of its problem, and where one sequence's rows lie.
//
// Problem, with the options of ops/attention_form.hpp:
//   Arguments, Index, T, Position    T is the compute type. A Position is signed, and holds a few lengths added up
//   heads, and the extents max_queries and max_keys
//   packed_heads                     so many neighbouring heads of q share their heads of k and v, and share a tile
//   Q, K, V, O, Stats                tensors; a backward pass also has DO, DQ, DK, DV and DBias
//   query_tokens, key_tokens         extents: the rows that q and k have, for all sequences together if they are ragged
//   sequences                        an extent
//   seq_len_q(at, batch), seq_len_kv(at, batch), query_offset(at, batch), key_offset(at, batch), has_ragged_queries
//   has_own_offsets                  whether any tensor has. The rest of the problem is then as if it were padded
//   may_lack_pages, the extent pages, page_size, page_entry(at, batch, column)
//   has_table_pair, v_page_entry(at, batch, column)
//   and what mask.cuh and score.cuh list.
//
// A tensor:
//   Element, Pointer, data(at)
//   size                             of a row. It is 0 for a result that is not wanted
//   addressing, heads, readers       `readers` heads of q go with each of its heads
//   column_stride, and the extents batch_stride, head_stride and row_stride
//   has_offsets, offset(at, batch), offset_unit, and the extent tokens
//   is_vectorized                    whether each `vector_width` elements of a row are one aligned vector
#pragma once

#include "weft/device/kernel.cuh"

namespace weft::device::attention {

template <class T>
constexpr int vector_width = 16 / sizeof(T);

template <class T>
DEVICE T negative_infinity() {
  return T(-infinity());
}

// For `all_reduce`.
template <class T>
DEVICE T sum_of(T a, T b) {
  return a + b;
}
template <class T>
DEVICE T max_of(T a, T b) {
  return maximum(a, b);
}
template <class T>
DEVICE T min_of(T a, T b) {
  return minimum(a, b);
}
DEVICE u32 union_of(u32 a, u32 b) { return a | b; }

// Takes the least significant digit off a block's number.
template <class Index>
DEVICE Index take_digit(Index& number, u64 base) {
  const Index digit = number % Index(base);
  number /= Index(base);
  return digit;
}

// One entry of the batch. It stays inside the tensors whatever the operands hold, since tuning makes up their values.
template <class Problem>
class Sequence {
 public:
  using Arguments = typename Problem::Arguments;
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;

  const Arguments& at;
  Index batch;
  Position query_offset, key_offset;  // among the tokens of a ragged tensor
  Position queries, keys;

  DEVICE Sequence(const Arguments& arguments, Index entry)
      : at(arguments),
        batch(entry),
        query_offset(first_query(at, batch)),
        key_offset(clamp(Problem::key_offset(at, batch), Problem::key_tokens(at))),
        queries(clamp(Problem::seq_len_q(at, batch), clamp(query_room(), Problem::max_queries(at)))),
        keys(clamp(Problem::seq_len_kv(at, batch),
                   clamp(Problem::key_tokens(at) - key_offset, Problem::max_keys(at)))) {}

  // From what another thread has found. Its keys are not ragged.
  DEVICE Sequence(const Arguments& arguments, Index entry, Position offset, Position query_count, Position key_count)
      : at(arguments), batch(entry), query_offset(offset), key_offset(0), queries(query_count), keys(key_count) {}

  static DEVICE Position first_query(const Arguments& arguments, Index entry) {
    return clamp(Problem::query_offset(arguments, entry), Problem::query_tokens(arguments));
  }

  // From a query to the key on its diagonal.
  DEVICE Position diagonal() const { return Problem::bottom_right ? keys - queries : 0; }

  // The page table's entries for a key, which name the pages of k and of v. A negative one lies past the last page.
  struct PageEntries {
    u64 keys, values;
  };

  DEVICE PageEntries page_entries(Position key) const {
    const Index column = Index(key) / Problem::page_size;
    const u64 first = Problem::page_entry(at, batch, column);
    return {first, Problem::has_table_pair ? u64(Problem::v_page_entry(at, batch, column)) : first};
  }

  DEVICE bool names_pages(const PageEntries& entries) const {
    return !Problem::may_lack_pages || maximum(entries.keys, entries.values) < Problem::pages(at);
  }

  // An absent page gets a place in the pool too.
  DEVICE u32 page_named(u64 entry) const { return minimum(u32(entry), u32(Problem::pages(at) - 1)); }

  // Whether the page table names a page for a key. Any position from 0 on will do.
  DEVICE bool has_page(Position key) const {
    const Position last_key = maximum<Position>(Problem::max_keys(at) - 1, 0);
    return !Problem::may_lack_pages || names_pages(page_entries(minimum(key, last_key)));
  }

 private:
  static DEVICE Position clamp(i64 given, Position most) {
    return Position(minimum<i64>(maximum<i64>(given, 0), most));
  }

  DEVICE Position query_room() const {
    return Problem::has_ragged_queries ? first_query(at, batch + 1) - query_offset
                                       : Position(Problem::query_tokens(at));
  }
};

// The rows of a tile: `Size` queries or keys of a sequence, from row `first` on. The rows of `Heads` neighbouring heads
// alternate.
template <class Problem, int Size, int Heads>
struct TileRows {
  using Index = typename Problem::Index;
  using Position = typename Problem::Position;

  static constexpr int size = Size, heads = Heads;

  Index first_head;  // as q numbers them, also for keys
  Position first, length;

  DEVICE Index head(int row) const { return first_head + Index(first + row) % Heads; }
  DEVICE Position position(int row) const { return Position(Index(first + row) / Heads); }
  DEVICE bool has(int row) const { return position(row) < length; }
  DEVICE Position last() const { return minimum(position(Size - 1), length - 1); }
};

// The elements of one head at one position, which are computed in `T`.
template <class Tensor, class T>
struct Row {
  using Element = typename Tensor::Element;
  using Index = typename Tensor::Index;

  static constexpr int width = vector_width<T>;
  static constexpr int access_bytes = sizeof(Element) * width < 16 ? sizeof(Element) * width : 16;
  using Raw = Packed<Element, width, access_bytes>;

  typename Tensor::Pointer data;
  bool exists = true;  // false in an absent page, which is never read

  DEVICE Row from(Index column) const { return {data + column * Tensor::column_stride, exists}; }

  // It leaves `raw` as it is past the row's end.
  DEVICE void read(Raw& raw, Index column) const {
    if (!exists) return;
    if constexpr (Tensor::is_vectorized) {
      load<normal, false>(raw, data + column, column < Tensor::size ? width : 0);
    } else {
      EACH(e, width) {
        if (column + e < Tensor::size) raw.set(e, data[(column + e) * Tensor::column_stride]);
      }
    }
  }

  DEVICE void write(Index column, T value) const {
    if (column < Tensor::size) data[column * Tensor::column_stride] = to<Element>(value);
  }

  DEVICE void write(Index column, const Lanes<T, width>& values) const {
    if constexpr (Tensor::is_vectorized) {
      store<normal, false, access_bytes>(data + column, values, column < Tensor::size ? width : 0);
    } else {
      EACH(e, width) write(column + e, values[e]);
    }
  }
};

// What finds a tensor's rows: the ragged offsets of q or of k, the page table, or the position alone.
enum class Addressing { query_offset, key_offset, page_table, position };

// In a tensor that has offsets of its own.
template <class Tensor, class Problem>
DEVICE u64 own_offset_of(const Sequence<Problem>& sequence) {
  const u64 length = Tensor::addressing == Addressing::query_offset ? sequence.queries : sequence.keys;
  return minimum<u64>(maximum<i64>(Tensor::offset(sequence.at, sequence.batch), 0),
                      (Tensor::tokens(sequence.at) - length) * Tensor::offset_unit);
}

// Where the sequence starts among the rows of a tensor.
template <class Tensor, class Problem>
DEVICE auto first_row_of(const Sequence<Problem>& sequence) {
  if constexpr (Tensor::has_offsets) {
    return typename Problem::Index(own_offset_of<Tensor>(sequence) / Tensor::offset_unit);
  } else {
    return Tensor::addressing == Addressing::query_offset ? sequence.query_offset : sequence.key_offset;
  }
}

// The elements by which its rows lie further on, if its offset falls between two tokens. TMA cannot address those rows.
template <class Tensor, class Problem>
DEVICE u32 shift_of(const Sequence<Problem>& sequence) {
  if constexpr (Tensor::has_offsets) {
    constexpr u32 vector = Tensor::is_vectorized ? vector_width<typename Tensor::Element> : 1;
    const u64 step = Tensor::row_stride(sequence.at) / Tensor::offset_unit;
    return u32(own_offset_of<Tensor>(sequence) % Tensor::offset_unit * step) / vector * vector;
  } else {
    return 0;
  }
}

// `head` is one of q.
template <class Tensor, class Problem>
DEVICE Row<Tensor, typename Problem::T> row_of(const Sequence<Problem>& sequence, typename Problem::Index head,
                                               typename Problem::Position position) {
  using Index = typename Problem::Index;
  const auto address = [&](Index batch, Index row) {
    const auto& at = sequence.at;
    return Tensor::data(at) + (batch * Tensor::batch_stride(at) + head / Tensor::readers * Tensor::head_stride(at) +
                               row * Tensor::row_stride(at));
  };
  if constexpr (Tensor::addressing == Addressing::page_table) {
    const auto entries = sequence.page_entries(position);
    const u32 page = sequence.page_named(same<Tensor, typename Problem::V> ? entries.values : entries.keys);
    return {address(page, Index(position) % Problem::page_size), sequence.has_page(position)};
  } else if constexpr (Tensor::addressing == Addressing::position) {
    return {address(sequence.batch, position)};
  } else {
    return {address(sequence.batch, first_row_of<Tensor>(sequence) + position) + shift_of<Tensor>(sequence)};
  }
}

template <class Tensor, class Problem, int Size, int Heads>
DEVICE auto row_of(const Sequence<Problem>& sequence, const TileRows<Problem, Size, Heads>& rows, int row) {
  return row_of<Tensor>(sequence, rows.head(row), rows.position(row));
}

}  // namespace weft::device::attention
