// The graphs of attention.py.
#include "model.hpp"

namespace workloads {
namespace {

template <bool causal>
void forward(Model& g) {
  const auto [o, stats] = g.sdpa(g.input("q"), g.input("k"), g.input("v"), {.causal = causal});
  g.output(o);
  g.output(stats);
}

template <bool causal>
void backward(Model& g) {
  const auto [dq, dk, dv] = g.sdpa_backward(g.input("q"), g.input("k"), g.input("v"), g.input("o"), g.input("d_o"),
                                            g.input("stats"), {.causal = causal});
  for (const Tensor& gradient : {dq, dk, dv}) g.output(gradient);
}

void paged_decode(Model& g) {
  const weft::SdpaOptions options = {.seq_len_kv = g.input("seq_len_kv"), .page_table = g.input("page_table")};
  g.output(g.sdpa(g.input("q"), g.input("k"), g.input("v"), options).o);
}

}  // namespace

Definitions attention_workloads() {
  return {{"full_attention_forward", forward<false>},
          {"full_attention_backward", backward<false>},
          {"causal_attention_forward", forward<true>},
          {"causal_attention_backward", backward<true>},
          {"paged_decode", paged_decode}};
}

}  // namespace workloads
