// The limits on graphs and files. All lie well above real use, and what passes one is refused with an `Error`.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft {

inline constexpr int max_rank = 8;

/// Of one tensor, and of what one of its strides spans. Under it, arithmetic on bytes and offsets cannot overflow.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 48;

/// The inputs and ops of one graph together, and the operands of one op.
inline constexpr int max_graph_nodes = 100'000;

/// The ranges of one graph.
inline constexpr int max_ranges = 16;

/// The numbers, ranges and axes in the arithmetic of one `Dim`.
inline constexpr int max_dim_terms = 24;

/// Of a saved graph or plan.
inline constexpr std::size_t max_file_bytes = std::size_t{128} << 20;

/// The levels of arrays and objects in a saved graph or plan.
inline constexpr int max_nesting = 64;

}  // namespace weft
