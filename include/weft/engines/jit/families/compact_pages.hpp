// The program for device/attention/compact_pages.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engines/jit/codegen/program.hpp"
#include "weft/ops/compact_pages.hpp"

namespace weft::detail::jit {

inline Program compact_pages_program(const Dataflow& flow) {
  using Op = CompactPages;
  const Node& node = flow.step().ir.nodes.front();
  const Op& op = *node.op.as<Op>();
  const Value& table = flow[node.inputs[Op::page_table]];
  const auto element = [&](ValueId id) {
    const Dims strides = strides_of(flow[id]);
    const auto stride = [&](int axis) { return spell(flow.symbols()(strides[axis])); };
    return text("at.p", id, "[batch * ", stride(0), strides.size() > 1 ? " + column * " + stride(1) : "", ']');
  };
  const auto length = [&](Op::Input port, std::int64_t capacity) {
    return text("return ", node.inputs[port] != none ? element(node.inputs[port]) : text(capacity), ';');
  };
  const auto store = [&](Op::Output port, std::string_view value) {
    return contains(flow.outputs(), node.outputs[port]) ? text(element(node.outputs[port]), " = ", value, ";\n") : "";
  };
  const int threads = static_cast<int>(std::min<std::int64_t>(round_up(table.dim(1), 32), 1024));
  Program program = start_program(flow, {"attention/compact_pages.cuh"});
  program.define(Struct("Config")
                     .constant("threads", threads)
                     .constant("columns", table.dim(1))
                     .constant("pages", op.pages)
                     .constant("page_size", op.page_size)
                     .constant("max_queries", op.queries)
                     .function("i64 entry(const Arguments& at, Index batch, Index column)",
                               text("return ", element(node.inputs[Op::page_table]), ';'))
                     .function("i64 seq_len_q(const Arguments& at, Index batch)", length(Op::seq_len_q, op.queries))
                     .function("i64 seq_len_kv(const Arguments& at, Index batch)",
                               length(Op::seq_len_kv, table.dim(1) * op.page_size))
                     .function("void store_entry(const Arguments& at, Index batch, Index column, i32 page)",
                               store(Op::table, "page"))
                     .function("void store_counts(const Arguments& at, Index batch, i32 queries, i32 keys)",
                               store(Op::query_counts, "queries") + store(Op::key_counts, "keys")));
  program.add_kernel({"weft_compact_pages", flow.symbols()(table.dim(0)), threads}, "attention::compact_pages<Config>");
  return program;
}

inline Offer offer_compact_pages(Variants variants) {
  if (variants.flow().step().ir.node_count() > 1) return decline("compact_pages fuses with nothing");
  const Ir& ir = variants.flow().step().ir;
  const Node& node = ir.nodes.front();
  const auto& [pages, page_size, queries] = *node.op.as<CompactPages>();
  if (symbols_of(ir).is_ranged(Dims{ir[node.inputs[CompactPages::page_table]].dim(1), pages, page_size, queries})) {
    return decline("the pages and the queries must be fixed");
  }
  variants.add("page compaction", 1, compact_pages_program);
  return variants.offer();
}

}  // namespace weft::detail::jit
