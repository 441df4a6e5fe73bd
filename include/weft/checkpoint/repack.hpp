// Moving stored elements into the layouts that graphs read.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "weft/core/element.hpp"

namespace weft::detail {

/// A matrix that is produced on demand, by any number of threads.
struct LazyMatrix {
  /// The rows from `first` up to, and without, `last`. Both are multiples of 8, unless `last` is the end.
  struct Band {
    std::int64_t first, last;
    std::byte* matrix;
    std::int64_t pitch;  ///< In bytes.

    std::byte* row(std::int64_t index) const { return matrix + index * pitch; }
  };

  DataType type = i8;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::function<void(const Band&)> write = {};

  explicit operator bool() const { return write != nullptr; }
};

struct StridedElements {
  const std::byte* data;
  DataType type;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
  std::int64_t repeats = 1;  ///< Of each stored column.
};

inline LazyMatrix copied_matrix(const StridedElements& from, DataType type, std::int64_t rows, std::int64_t columns) {
  const auto write = [=](const LazyMatrix::Band& band) {
    const int bytes = element_bytes(type);
    for (std::int64_t row = band.first; row < band.last; ++row) {
      if (type == from.type && from.column_stride == 1 && from.repeats == 1) {
        std::memcpy(band.row(row), from.data + row * from.row_stride * bytes, columns * bytes);
        continue;
      }
      for (std::int64_t column = 0; column < columns; ++column) {
        const std::int64_t at = row * from.row_stride + column / from.repeats * from.column_stride;
        store(type, band.row(row), column, load<double>(from.type, from.data, at));
      }
    }
  };
  return {type, rows, columns, write};
}

/// `element` takes a row and a column.
template <class Element>
LazyMatrix computed_matrix(DataType type, std::int64_t rows, std::int64_t columns, Element element) {
  const auto write = [=](const LazyMatrix::Band& band) {
    for (std::int64_t row = band.first; row < band.last; ++row) {
      for (std::int64_t column = 0; column < columns; ++column)
        store(type, band.row(row), column, element(row, column));
    }
  };
  return {type, rows, columns, write};
}

inline int nibble_at(const std::byte* data, std::int64_t index) {
  return std::to_integer<int>(data[index / 2]) >> (index % 2 * 4) & 15;
}

/// An exclusive or with it turns eight codes from 0 to 15 into those less 8, in two's complement.
inline constexpr std::uint32_t nibble_signs = 0x88888888;

/// Where in a word of AWQ each of eight neighbouring outputs lies.
inline constexpr std::array<int, 8> awq_nibbles = {0, 4, 1, 5, 2, 6, 3, 7};

/// Signed INT4 [rows, columns / 2], from words that each hold eight unsigned codes of one row. Strides are in words.
inline LazyMatrix codes_from_words(const std::byte* words, std::int64_t row_stride, std::int64_t column_stride,
                                   std::int64_t rows, std::int64_t columns) {
  const auto write = [=](const LazyMatrix::Band& band) {
    for (std::int64_t start = 0; start < columns / 8; start += 4) {  // four at a time suit either order in memory
      for (std::int64_t row = band.first; row < band.last; ++row) {
        for (std::int64_t word = start; word < start + 4; ++word) {
          write_as(band.row(row), word,
                   read_as<std::uint32_t>(words, row * row_stride + word * column_stride) ^ nibble_signs);
        }
      }
    }
  };
  return {i8, rows, columns / 2, write};
}

/// Nibble j of word i becomes nibble i of word j.
inline void transpose_nibbles(std::array<std::uint32_t, 8>& words) {
  for (const auto& [step, mask] : {std::pair{1, 0x0f0f0f0fU}, {2, 0x00ff00ffU}, {4, 0x0000ffffU}}) {
    for (int i = 0; i < 8; ++i) {
      if ((i & step) != 0) continue;
      const std::uint32_t difference = (words[i] >> (4 * step) ^ words[i + step]) & mask;
      words[i] ^= difference << (4 * step);
      words[i + step] ^= difference;
    }
  }
}

/// The same from AWQ's words [columns, rows / 8], which each hold eight codes of one column.
inline LazyMatrix codes_from_awq(const std::byte* words, std::int64_t rows, std::int64_t columns) {
  const auto write = [=](const LazyMatrix::Band& band) {
    for (std::int64_t column = 0; column < columns; column += 8) {
      for (std::int64_t row = band.first; row < band.last; row += 8) {
        std::array<std::uint32_t, 8> tile{};
        for (int i = 0; i < 8; ++i) tile[i] = read_as<std::uint32_t>(words, ((column + i) * rows + row) / 8);
        transpose_nibbles(tile);
        for (int i = 0; i < 8; ++i) write_as(band.row(row + i), column / 8, tile[awq_nibbles[i]] ^ nibble_signs);
      }
    }
  };
  return {i8, rows, columns / 2, write};
}

/// Column i of the result is column `order[i]` of these 4-bit codes.
inline LazyMatrix with_sorted_columns(LazyMatrix codes, const std::vector<std::int32_t>& order) {
  codes.write = [order, unsorted = codes.write](const LazyMatrix::Band& band) {
    unsorted(band);
    std::vector<std::byte> wide(order.size());
    for (std::int64_t index = band.first; index < band.last; ++index) {
      std::byte* row = band.row(index);
      for (std::size_t at = 0; at < order.size(); at += 2) {
        wide[at] = row[at / 2] & std::byte{15};
        wide[at + 1] = row[at / 2] >> 4;
      }
      for (std::size_t at = 0; at < order.size(); at += 2) row[at / 2] = wide[order[at]] | wide[order[at + 1]] << 4;
    }
  };
  return codes;
}

}  // namespace weft::detail
