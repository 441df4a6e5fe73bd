// Attention of single queries on a short dense cache, without tensor cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "weft/engines/jit/families/attention_problem.hpp"

namespace weft::detail::jit {

/// See device/attention/vector.cuh.
class VectorAttentionWriter : AttentionProblem {
  using Op = Attention;

 public:
  explicit VectorAttentionWriter(const Dataflow& flow) : AttentionProblem(flow) {}

  /// Each head gets a multiprocessor. On more keys than a few rounds take, splitting them among blocks is quicker.
  bool serves(const Gpu& gpu) const {
    constexpr std::int64_t most_rounds = 4;
    if (!is_forward() || size_.queries != 1 || node_.compute != f32 || op_.dropout != 0 || !op_.softmax) return false;
    if (has(Op::page_table) || has(Op::ragged_offsets_q) || has(Op::ragged_offsets_kv) || op_.has_own_offsets())
      return false;
    for (const int port : {Op::q, Op::k, Op::v}) {
      if (!is_half(input(port).type) || !can_copy(port)) return false;
    }
    return members() <= 32 && blocks().most() <= gpu.multiprocessors && most_keys() <= most_rounds * depth() * teams();
  }

  std::string label() const { return text("vector attention, ", teams(), " x ", depth(), " keys"); }

  Program program() const {
    Program program = start({"attention/vector.cuh"});
    const bool reads_lengths = has(Op::seq_len_kv) && !input(Op::seq_len_kv).literal;
    Struct config("Config");
    config.constant("threads", threads)
        .constant("members", members())
        .constant("depth", depth())
        .function("const void* lengths(const Arguments& at)",
                  reads_lengths ? text("return at.p", node_.inputs[Op::seq_len_kv], ';') : "return nullptr;");
    program.add_kernel({"weft_vector_attention", blocks(), threads, threads},
                       template_id("attention::VectorAttention", "Problem", program.define(config)) + "::run");
    add_idle_rows_kernel(program);
    return program;
  }

 private:
  static constexpr int threads = 512;

  SymInt blocks() const { return sized(size_.batch * size_.heads); }
  std::int64_t most_keys() const { return sized(size_.keys).most(); }
  std::int64_t members() const { return power_of_two_from(std::max(input(Op::k).dim(3), input(Op::v).dim(3)) / 8); }
  std::int64_t teams() const { return threads / members(); }
  /// The keys and values of a round fill half of a thread's registers.
  std::int64_t depth() const { return std::min<std::int64_t>(ceil_div(most_keys(), teams()), 8); }
};

inline void add_vector_variant(Variants& variants) {
  const VectorAttentionWriter writer(variants.flow());
  if (!writer.serves(variants.target().gpu)) return;
  variants.add(writer.label(), 1, [](const Dataflow& step) { return VectorAttentionWriter(step).program(); });
}

}  // namespace weft::detail::jit
