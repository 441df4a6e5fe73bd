#include "support/attention.hpp"

#include <string>
#include <vector>

#include "support/random.hpp"

namespace weft::test {
namespace {

using Numbers = std::vector<double>;

class InputMaker {
 public:
  InputMaker(TestGraph& g, const AttentionProblem& problem) : g_(g), p_(problem), random_(problem.seed) {}

  AttentionInputs make() {
    Dims queries = {p_.batch, p_.heads, p_.queries, p_.key_size};
    Dims keys = {p_.batch, p_.kv_heads, p_.keys, p_.key_size};
    if (p_.has(With::pages)) add_pages(keys);
    if (p_.has(With::query_lengths)) options_.seq_len_q = indices("seq_len_q", {p_.batch}, lengths(p_.queries));
    if (p_.has(With::key_lengths)) options_.seq_len_kv = indices("seq_len_kv", {p_.batch}, lengths(p_.keys));
    if (p_.has(With::ragged_queries)) {
      options_.ragged_offsets_q = pack("ragged_offsets_q", queries);
      options_.max_seq_len_q = p_.queries;
    }
    if (p_.has(With::ragged_keys)) {
      options_.ragged_offsets_kv = pack("ragged_offsets_kv", keys);
      options_.max_seq_len_kv = p_.keys;
    }
    add_numbers();
    add_terms();
    const Tensor q = data("q", queries, 3);
    if (q.data_type() == bf16) g_.set_hint(q, {-1, 1});  // the gradients of a sharper softmax cancel too much for it
    const Tensor k = data("k", keys, 2);
    keys.back() = p_.value_size;
    return {q, k, data("v", keys, 1), options_};
  }

 private:
  Tensor input(const std::string& name, const Dims& dims, const TensorOptions& storage, const Hint& hint = {}) {
    return g_.set_hint(g_.tensor(name, dims, storage), hint);
  }

  Tensor data(const std::string& name, const Dims& dims, double bound) {
    const Axes order = p_.is_token_major ? Axes{0, 2, 1, 3} : Axes{0, 1, 2, 3};
    return input(name, dims, {.stride = detail::dense_strides(dims, order)}, {-bound, bound});
  }

  Tensor indices(const std::string& name, const Dims& dims, const Numbers& values) {
    return input(name, dims, {p_.index_type}, {.values = values});
  }

  Numbers lengths(std::int64_t longest) {
    Numbers drawn;
    for (std::int64_t entry = 0; entry < p_.batch; ++entry) {
      const std::int64_t any = random_.between(1, longest);
      drawn.push_back(static_cast<double>(random_.pick<std::int64_t>({any, any, any, any, any, longest, longest, 0})));
    }
    return drawn;
  }

  /// Makes `dims` ragged, with tokens to spare, and returns the offsets.
  Tensor pack(const std::string& name, Dims& dims) {
    Numbers offsets = {0};
    for (const double length : lengths(dims[2])) offsets.push_back(offsets.back() + length);
    dims[0] = 1;
    dims[2] = static_cast<std::int64_t>(offsets.back()) + 3;
    return indices(name, {p_.batch + 1}, offsets);
  }

  /// Makes `dims` those of a pool of pages, with one to spare, and shuffles them.
  void add_pages(Dims& dims) {
    const std::int64_t each = detail::ceil_div(p_.keys, p_.page_size);
    p_.keys = each * p_.page_size;
    dims[0] = p_.batch * each + 1;
    dims[2] = p_.page_size;
    Numbers table;
    while (std::ssize(table) < dims[0]) table.push_back(static_cast<double>(table.size()));
    random_.shuffle(table);
    if (!p_.has(With::value_pages)) {
      options_.page_table = indices("page_table", {p_.batch, each}, table);
      return;
    }
    for (std::int64_t page = 0; page < dims[0]; ++page) table.push_back(static_cast<double>(page));
    table[each] = -1;  // the first page of v
    options_.page_table = indices("page_table", {p_.batch, 2, each}, table);
  }

  void add_numbers() {
    options_.causal = p_.has(With::causal);
    if (p_.has(With::bottom_right)) options_.diagonal_alignment = DiagonalAlignment::bottom_right;
    if (p_.has(With::left_bound)) options_.window_left = p_.keys / 4;
    if (p_.has(With::right_bound)) options_.window_right = p_.keys / 8;
    if (p_.has(With::soft_cap)) options_.soft_cap = 2.5;
    const double scale = p_.has(With::negative_scale) ? -0.15 : 0.2;
    if (p_.has(With::negative_scale)) options_.attn_scale = scale;
    if (p_.has(With::scale_tensor)) options_.attn_scale = input("attn_scale", {1}, {f32}, {.values = {scale}});
    if (p_.has(With::dropout)) {
      options_.dropout_probability = 0.25;
      options_.dropout_seed = indices("dropout_seed", {1}, {-20'260'101});
      options_.dropout_offset = indices("dropout_offset", {}, {7});
    }
  }

  void add_terms() {
    const auto varying = [this](const Axes& axes) {
      const Dims scores = {p_.batch, p_.heads, p_.queries, p_.keys};
      Dims dims(4, 1);
      for (const int axis : axes) dims[axis] = scores[axis];
      return dims;
    };
    if (p_.has(With::bias)) options_.bias = input("bias", varying(p_.bias_axes), {p_.bias_type}, {-2, 2});
    if (p_.has(With::mask)) options_.mask = input("mask", varying(p_.mask_axes), {boolean});
    if (p_.has(With::alibi)) options_.alibi_slopes = input("alibi_slopes", {p_.heads}, {f32}, {0.01, 0.1});
    if (p_.has(With::sinks)) options_.sinks = input("sinks", {p_.heads}, {}, {-1, 4});
  }

  TestGraph& g_;
  AttentionProblem p_;
  Random random_;
  SdpaOptions options_;
};

/// The first causal queries see few keys, so their gradients would be far larger than the rest, and their errors too.
Hint fading_in(const Dims& dims) {
  return {.draw = [queries = dims.end()[-2], size = dims.back()](Random& random, std::int64_t position) {
    const auto query = static_cast<double>(position / size % queries);
    return (2 * random.unit() - 1) * (query + 4) / static_cast<double>(queries + 3);
  }};
}

}  // namespace

AttentionInputs attention_inputs(TestGraph& g, const AttentionProblem& problem) {
  return InputMaker(g, problem).make();
}

void add_attention_passes(TestGraph& g, const AttentionInputs& in, bool backward) {
  const auto [o, stats] = g.sdpa(in.q, in.k, in.v, in.options);
  set_outputs({o.set_name("o"), stats.set_name("stats")});
  if (!backward || in.options.page_table) return;
  SdpaOptions options = in.options;
  options.name = "backward";
  const Tensor d_o = g.tensor("dO", o.dims());
  if (d_o.data_type() == bf16 && options.causal) g.set_hint(d_o, fading_in(o.dims()));
  const auto [dq, dk, dv] = g.sdpa_backward(in.q, in.k, in.v, o, d_o, stats, options);
  set_outputs({dq.set_name("dq"), dk.set_name("dk"), dv.set_name("dv")});
  if (options.bias) g.port("backward::dBias").set_name("dbias").set_output();
  if (options.sinks) g.port("backward::dSinks").set_name("dsinks").set_output();
}

}  // namespace weft::test
