// In-place updates of an input. Each returns a new tensor on the same memory, runs after the readers of the old one,
// and is never pruned.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/ops/pointwise.hpp"

namespace weft {

struct AccumulateOptions {
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

struct AssignOptions {
  std::string name = {};
};

struct CacheWriteOptions {
  /// The axis of positions; the default suits [batch, heads, capacity, head].
  int axis = -2;
  std::string name = {};
};

struct PagedCacheWriteOptions {
  std::string name = {};
};

namespace detail {

/// The result that takes over the memory of the operand at `port`.
inline Result updated(const Operands& in, int port = 0) {
  const Value& target = in[port];
  in.require(target.is_input() || target.overwrites != none, target.name,
             " must be an input, or the result of an earlier update");
  return {.dims = target.dims, .type = target.type, .follows = in.id(port), .overwrites = in.id(port)};
}

struct Accumulate {
  static constexpr Role role = Role::shorthand;

  bool replaces = false;  ///< Whether it is an assignment, to which the old elements add nothing.

  static void fields(auto& self, auto&& /*each*/) {
    [[maybe_unused]] auto& [replaces] = self;  // the signature carries it
  }

  std::string_view source() const { return replaces ? "value" : "addend"; }
  Signature signature() const { return {replaces ? "assign" : "accumulate", {"target", source()}, {"Y"}}; }

  Inference infer(const Operands& in) const {
    const Result result = updated(in);
    in.require(broadcast(result.dims, in[1].dims) == result.dims, "the ", source(),
               " does not broadcast to the target");
    in.require(is_float(result.type) || (is_integer(result.type) && !is_float(in[1].type)),
               "the target must hold floats, or integers if the ", source(), " does");
    return {{result}, is_float(result.type) ? in.float_compute() : result.type};
  }

  bool canonicalize(Emitter& e) const {
    std::vector<ValueId> inputs = e.node().inputs;
    if (replaces) {
      // An in-place result needs its target as an operand, so this is a selection whose mask is never set.
      inputs.push_back(e.declare(boolean, {}));
      e[inputs.back()].literal = Number::of_integer(0);
    }
    emit_into(e, e.output(), replaces ? PointwiseMode::binary_select : PointwiseMode::add, inputs);
    return true;
  }
};

/// result[b, ..., position[b] + i, ...] = values[b, ..., i, ...], converted to the cache's type.
/// It writes nothing else, and drops the rows that fall outside the cache.
/// If it `is_paged`, row r of entry b is row r % page size of the page page_table[b, r / page size].
struct CacheWrite {
  static constexpr Role role = Role::scatter;

  enum Input { cache, values, position, page_table };

  int axis = -2;
  bool is_paged = false;

  static void fields(auto& self, auto&& each) {
    auto& [axis, is_paged] = self;  // the op's name tells that
    each("axis", axis);
  }

  Signature signature() const {
    if (is_paged) return {"paged_cache_write", {"cache", "values", "position", "page_table"}, {"Y"}};
    return {"cache_write", {"cache", "values", "position"}, {"Y"}};
  }

  Inference infer(const Operands& in) {
    const Result result = updated(in);
    if (is_paged) check_pages(in);
    axis = in.axis(axis, rank(result.dims));
    in.require(!is_paged || axis == 2, "the axis of a page's rows is 2, not ", axis);
    const Dims& rows = in[values].dims;
    if (!is_paged) {
      in.require(rank(rows) == rank(result.dims) && reduced_dims(rows, {axis}) == reduced_dims(result.dims, {axis}),
                 "the values may differ from the cache only on axis ", axis);
      in.require(rows[axis] <= result.dims[axis], "the values have more rows than the cache");
    }
    const Value& at = in[position];
    in.require(is_integer(at.type), "the position must be i32 or i64");
    in.require(at.elements() == 1 || (axis > 0 && at.dims == Dims{rows[0]}),
               "the position must have one element, or one for each entry of the first axis");
    return {{result}, arithmetic_type(in[values].type)};
  }

 private:
  static void check_pages(const Operands& in) {
    const Dims& pages = in[cache].dims;
    const Dims& rows = in[values].dims;
    const Value& table = in[page_table];
    in.require(rank(pages) == 4, "the cache must be [pages, heads, page size, head]");
    in.require(rank(rows) == 4 && rows[1] == pages[1] && rows[3] == pages[3], "the values must be [batch, ", pages[1],
               ", rows, ", pages[3], ']');
    in.require(table.type == i32 || table.type == i64, "the page table must be i32 or i64");
    in.require(table.rank() == 2 && table.dim(0) == rows[0], "the page table must be [", rows[0],
               ", pages per sequence]");
    in.require(within_limits({table.dim(1), pages[2]}), "the sequences are too long");
  }
};

template <class Graph>
class UpdateOps {
  using Where = SourceLocation;

 public:
  /// target += addend
  Tensor accumulate(const Tensor& target, const Operand& addend, const AccumulateOptions& options = {},
                    Where where = Where::current()) {
    return build(*this, Accumulate{}, {target, addend}, options, where).front();
  }

  /// target = value
  Tensor assign(const Tensor& target, const Operand& value, const AssignOptions& options = {},
                Where where = Where::current()) {
    return build(*this, Accumulate{true}, {target, value}, options, where).front();
  }

  /// Writes the rows of `values` into `cache`, from `position` on: a number, a one-element tensor, or a tensor
  /// [batch]. Rows that fall outside the cache are dropped.
  Tensor cache_write(const Tensor& cache, const Tensor& values, const Operand& position,
                     const CacheWriteOptions& options = {}, Where where = Where::current()) {
    return build(*this, CacheWrite{options.axis}, {cache, values, position}, options, where).front();
  }

  /// The same for a `cache` [pages, heads, page size, head], whose pages `page_table` [batch, pages per sequence]
  /// assigns to the sequences of `values` [batch, heads, rows, head]. Rows with no page in the cache are dropped.
  Tensor paged_cache_write(const Tensor& cache, const Tensor& values, const Tensor& page_table, const Operand& position,
                           const PagedCacheWriteOptions& options = {}, Where where = Where::current()) {
    return build(*this, CacheWrite{.is_paged = true}, {cache, values, position, page_table}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
