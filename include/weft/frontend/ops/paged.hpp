// The page tables of attention. k and v each have their own, and either may be paged alone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include "weft/frontend/ops/ragged.hpp"

namespace weft::frontend {

class Pages {
 public:
  /// The most keys of a sequence.
  std::int64_t keys = std::numeric_limits<std::int64_t>::max();

  /// `lengths` are those of the keys, if there are any.
  Pages(Call& call, Tensor lengths) : call_(call), g_(call.g), lengths_(std::move(lengths)) {
    for (const std::string port : {"k", "v"}) {
      const std::int64_t rows = heads_at(call, port).dims[2];
      require(rows > 0, Code::INVALID_VALUE, call.record(port), " has no rows");
      keys = std::min(keys, is_paged(port) ? width(port) * rows : rows);
    }
    if (call.has("bias") && call.record("bias").dims.size() == 4 && call.record("bias").dims[3] > 1)
      keys = std::min(keys, call.record("bias").dims[3]);
    keys = std::min(keys, call.integer("max_seq_len_kv", keys));
    require(keys > 0, Code::INVALID_VALUE, "a sequence can have ", keys, " keys");
  }

  bool is_paged(const std::string& port) const { return call_.has(port + "_table"); }

  /// Whether Weft's op can read both pools where they are.
  bool are_alike() const {
    const Dims& k = call_.record("k").dims;
    const Dims& v = call_.record("v").dims;
    const bool has_whole_pages = lengths_ || keys % k[2] == 0;
    return is_paged("k") && is_paged("v") && k[0] == v[0] && k[2] == v[2] && has_whole_pages && !call_.has("scales_k");
  }

  /// Weft's `page_table`, for pools that `are_alike`. A pair needs no steps around attention, so one table makes a pair
  /// too. But then a v that is k, or a view of it, would be read apart from it.
  Tensor joint_table() const {
    const Tensor of_k = table("k");
    const bool may_share_rows = call_.record("v").is_virtual || call_.id("k") == call_.id("v");
    const bool is_single = call_.id("k_table") == call_.id("v_table") && may_share_rows;
    return is_single ? g_.flatten(of_k) : g_.concat({of_k, table("v")}, 1);
  }

  /// A copy of each sequence's rows of `data`, which is at `port`.
  Tensor sequences(const std::string& port, Tensor data) const {
    if (is_paged(port)) {
      const Tensor pages = g_.transpose(g_.gather(data, g_.flatten(table(port))), {0, 2, 1, 3, 4});
      data = g_.reshape(pages, {pages.dim(0), data.dim(1), -1, data.dim(3)});
    }
    return cropped(g_, data, {data.dim(0), data.dim(1), keys, data.dim(3)});
  }

 private:
  std::int64_t width(const std::string& port) const {
    const TensorRecord& entries = call_.record(port + "_table");
    require(entries.dims.size() == 4 && entries.dims[1] == 1 && entries.dims[3] == 1, Code::INVALID_VALUE, entries,
            " must be [batch, 1, pages, 1], not ", entries.dims);
    return entries.dims[2];
  }

  /// [batch, 1, the pages that hold `keys`]
  Tensor table(const std::string& port) const {
    const std::string name = port + "_table";
    const std::int64_t rows = call_.record(port).dims[2];
    const auto used = [&] { return lengths_ ? g_.div(g_.add(lengths_, rows - 1), rows) : Tensor(); };
    const Tensor entries =
        call_.record(name).is_ragged() ? RaggedTensor(call_, name, used()).read() : call_.tensor(name);
    const std::int64_t batch = entries.dim(0);
    return cropped(g_, g_.reshape(entries, {batch, 1, width(port)}), {batch, 1, detail::ceil_div(keys, rows)});
  }

  Call& call_;
  Graph& g_;
  Tensor lengths_;
};

}  // namespace weft::frontend
