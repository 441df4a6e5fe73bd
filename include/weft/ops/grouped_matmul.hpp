// Matmuls whose rows fall into groups, each with a weight of its own. The sizes of the groups are data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/ops/gather.hpp"
#include "weft/ops/matmul.hpp"

namespace weft {

struct GroupedMatmulOptions {
  std::optional<DataType> compute_data_type = {};
  std::string name = {};
};

namespace detail {

/// What a grouped matmul and its weight gradient share. Group g has the next counts[g] rows, or none if that is
/// negative, or all that are left if it is more. In canonical form the factors have one type, of 16 bits or more.
struct Grouped {
  static constexpr Role role = Role::contraction;

  enum Input { input, counts };

  static void fields(auto& /*self*/, auto&& /*each*/) {}

 protected:
  /// Returns the number of groups.
  static std::int64_t check_rows(const Operands& in) {
    in.require(in.floats(input).rank() == 2, "the input must be [rows, in]");
    const Value& sizes = in[counts];
    in.require(is_index(sizes, 1), "the counts must be i32 or i64 [groups]");
    return sizes.dim(0);
  }

  static bool unify_factors(Emitter& e) {
    std::vector<ValueId> inputs = e.node().inputs;
    DataType type = e[e.input(input)].type;
    for_each_present(inputs, [&](ValueId id) { type = is_float(e[id].type) ? promote(type, e[id].type) : type; });
    if (is_fp8(type)) type = f16;
    for_each_present(inputs, [&](ValueId& id) { id = is_float(e[id].type) ? emit_cast(e, id, type) : id; });
    if (inputs == e.node().inputs) return false;
    e.define(e.node().outputs, e.node().op, inputs);
    return true;
  }
};

/// Y[r] = input[r] times the weight of the group of r, or 0 if r is past the last group. The weights are one tensor
/// [groups, in, out] at the port `weight`, or else a matrix for each group after it.
///
/// The planner makes two further forms. With `rows`, the input is first gathered at those. If `is_paired`, a second
/// set of weights follows the first and yields a second result, so that one epilogue can read both.
struct GroupedMatmul : Grouped {
  enum { rows = counts + 1, weight };

  bool is_paired = false;  ///< The signature carries it.
  bool is_plain = true;    ///< Follows from the operands: one tensor of weights, and no `rows`.

  int sets() const { return is_paired ? 2 : 1; }

  Signature signature() const {
    if (is_paired) return {"paired_grouped_matmul", {"input", "counts", "rows", "weight"}, {"Y", "Y2"}};
    return {"grouped_matmul", {"input", "counts", "rows", "weight"}, {"Y"}};
  }

  /// The weights of all sets, from the operands of a node.
  static std::vector<ValueId> weights(const std::vector<ValueId>& inputs) {
    return {inputs.begin() + weight + (inputs[weight] == none ? 1 : 0), inputs.end()};
  }

  Inference infer(const Operands& in) {
    const std::int64_t groups = check_rows(in);
    const bool is_packed = in.has(weight);
    const int first = is_packed ? weight : weight + 1;
    in.require(in.size() > first && in.size() - first == sets() * (is_packed ? 1 : groups),
               "it takes one weight [groups, in, out], or one [in, out] for each of the ", groups, " counts");
    const Value& model = in.floats(first);
    in.require(model.rank() == (is_packed ? 3 : 2), model.name, " must be ", is_packed ? "[groups, " : "[", "in, out]");
    in.require(!is_packed || model.dim(0) == groups, "the weight and the counts differ in their number of groups");
    in.require(model.dim(-2) == in[input].dim(1), "inner sizes differ");
    DataType data = in[input].type;
    for (int port = first; port < in.size(); ++port) {
      in.require(in.floats(port).dims == model.dims, in[port].name, " and ", model.name, " differ in shape");
      data = promote(data, in[port].type);
    }
    is_plain = is_packed && !is_paired && !in.has(rows);
    const Result result{{in[in.has(rows) ? rows : int{input}].dim(0), model.dim(-1)}, in.float_result(data)};
    return {std::vector<Result>(sets(), result), in.float_compute()};
  }

  static bool canonicalize(Emitter& e) { return unify_factors(e); }

  bool can_expand() const { return !is_plain; }

  /// Undoes the planner's forms or, if this is neither, packs the weights.
  void expand(Emitter& e) const {
    const bool is_gathered = e.input(rows) != none;
    const ValueId x = is_gathered ? e.add(Gather{}, {e.input(input), e.input(rows)}) : e.input(input);
    std::vector<ValueId> all = weights(e.node().inputs);
    if (!is_gathered && !is_paired) {
      for (ValueId& matrix : all) matrix = emit_reshape(e, matrix, with_rank(e[matrix].dims, 3));
      all = {e.add(Concat{0}, all)};
    }
    const std::int64_t share = std::ssize(all) / sets();
    for (int set = 0; set < sets(); ++set) {
      std::vector<ValueId> inputs = {x, e.input(counts), none};
      if (e[all.front()].rank() == 2) inputs.push_back(none);
      inputs.insert(inputs.end(), all.begin() + set * share, all.begin() + (set + 1) * share);
      e.define({e.output(set)}, GroupedMatmul{}, inputs);
    }
  }
};

/// DW[g] = the transpose of group g's rows of the input, times its rows of the loss.
struct GroupedWgrad : Grouped {
  enum { loss = counts + 1 };

  static Signature signature() { return {"grouped_matmul_wgrad", {"input", "counts", "loss"}, {"DW"}}; }

  static Inference infer(const Operands& in) {
    const std::int64_t groups = check_rows(in);
    const Value& x = in[input];
    const Value& dy = in.floats(loss);
    in.require(dy.rank() == 2 && dy.dim(0) == x.dim(0), "the loss must be [rows, out], with the rows of the input");
    return {{{{groups, x.dim(1), dy.dim(1)}, in.float_result(promote(x.type, dy.type))}}, in.float_compute()};
  }

  static bool canonicalize(Emitter& e) { return unify_factors(e); }
};

inline bool is_grouped(const Op& op) { return op.as<GroupedMatmul>() != nullptr || op.as<GroupedWgrad>() != nullptr; }

template <class Graph>
class GroupedMatmulOps {
  using Where = SourceLocation;

 public:
  /// The first counts[0] rows of input [rows, in] times weight[0], the next counts[1] times weight[1], and so on. The
  /// weight is [groups, in, out]. Rows past the last group give zeros.
  Tensor grouped_matmul(const Tensor& input, const Tensor& weight, const Tensor& counts,
                        const GroupedMatmulOptions& options = {}, Where where = Where::current()) {
    return build(*this, GroupedMatmul{}, {input, counts, {}, weight}, options, where).front();
  }

  /// The same with a tensor [in, out] for each group.
  Tensor grouped_matmul(const Tensor& input, const std::vector<Tensor>& weights, const Tensor& counts,
                        const GroupedMatmulOptions& options = {}, Where where = Where::current()) {
    std::vector<Operand> operands = {input, counts, {}, {}};
    for (const Tensor& weight : weights) operands.push_back(weight);
    return build(*this, GroupedMatmul{}, operands, options, where).front();
  }

  /// The gradient [groups, in, out] of the weight, from that of the result. An empty group's is zero.
  Tensor grouped_matmul_wgrad(const Tensor& input, const Tensor& loss, const Tensor& counts,
                              const GroupedMatmulOptions& options = {}, Where where = Where::current()) {
    return build(*this, GroupedWgrad{}, {input, counts, loss}, options, where).front();
  }
};

}  // namespace detail
}  // namespace weft
