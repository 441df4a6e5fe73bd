// Attentions of the caller's own: score functions, interval and block masks, HSTU, and native sparse attention.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include <weft/weft.hpp>

#include "device.hpp"

namespace {

constexpr int heads = 2, length = 24, head = 8;
constexpr double hidden = -std::numeric_limits<double>::infinity();

/// The scaled dot product of a query and a key. The heads of q share one head of k.
double score_of(sample::Array& q, sample::Array& k, int h, int i, int j) {
  double dot = 0;
  for (int c = 0; c < head; ++c) dot += q(0, h, i, c) * k(0, 0, j, c);
  return dot / std::sqrt(head);
}

/// Column `c` of the values, averaged by the softmax of their scores.
double mix_of(sample::Array& v, int c, const std::function<double(int)>& score) {
  double sum = 0;
  double total = 0;
  for (int j = 0; j < v.tensor().dim(2); ++j) {
    total += std::exp(score(j));
    sum += std::exp(score(j)) * v(0, 0, j, c);
  }
  return total == 0 ? 0 : sum / total;
}

/// Packed documents that are causal each, with a learned bias for each distance.
void documents(sample::Check& check) {
  weft::Graph g;
  auto q = g.tensor("q", {1, heads, length, head});
  auto k = g.tensor("k", {1, 1, length, head});
  auto v = g.tensor("v", k.dims());
  auto table = g.tensor("table", {heads, 4});
  auto starts = g.tensor("starts", {length, 1}, {.data_type = weft::i32});  // one interval of keys for each query
  auto ends = g.tensor("ends", {length, 1}, {.data_type = weft::i32});

  // A load clamps its indices, so all keys from 3 back share the table's last entry.
  const auto by_distance = [&](weft::ScoreGraph& s) {
    return s.add(s.score, s.load(table, {s.head, s.sub(s.query, s.key)}));
  };
  // Every layer can use this one block mask. Were the intervals constants, `compile` would make it once.
  auto blocks = g.interval_block_mask(starts, ends, length, {.block_size_q = 4, .block_size_kv = 4});
  const weft::SdpaOptions options = {.score_mod = by_distance,
                                     .mask_mod = weft::interval_mask(starts, ends),
                                     .block_mask = blocks,
                                     .block_size_q = 4,
                                     .block_size_kv = 4};
  auto o = g.sdpa(q, k, v, options).o.set_output(true);

  sample::Data data(g);
  for (int i = 0; i < length; ++i) {
    data[starts](i, 0) = i < 10 ? 0 : 10;
    data[ends](i, 0) = i + 1;
  }
  sample::run(g, data);

  for (const auto& [h, i, c] : sample::indices(heads, length, head)) {
    const auto score = [&, h = h, i = i](int j) {
      if (j < data[starts](i, 0) || j > i) return hidden;
      return score_of(data[q], data[k], h, i, j) + data[table](h, std::min(i - j, 3));
    };
    check(data[o](0, h, i, c), mix_of(data[v], c, score));
  }
}

/// Two packed sequences, in which SiLU takes the place of the softmax.
void hstu(sample::Check& check) {
  constexpr int first = 9, longest = 16;

  weft::Graph g;
  auto q = g.tensor("q", {1, heads, length, head});
  auto k = g.tensor("k", {1, 1, length, head});
  auto v = g.tensor("v", k.dims());
  auto offsets = g.tensor("offsets", {3}, {.data_type = weft::i32});
  const weft::HstuOptions options = {.causal = true,
                                     .ragged_offsets_q = offsets,
                                     .ragged_offsets_kv = offsets,
                                     .max_seq_len_q = longest,
                                     .max_seq_len_kv = longest};
  auto o = g.hstu_attention(q, k, v, options).set_output(true);

  sample::Data data(g);
  data[offsets].values = {0, first, length};
  sample::run(g, data);

  for (const auto& [h, i, c] : sample::indices(heads, length, head)) {
    double sum = 0;
    for (int j = i < first ? 0 : first; j <= i; ++j) {
      const double score = score_of(data[q], data[k], h, i, j);
      sum += score / (1 + std::exp(-score)) / longest * data[v](0, 0, j, c);
    }
    check(data[o](0, h, i, c), sum);
  }
}

/// Here a compressed key is the mean of its keys. A model would learn that function.
void native_sparse(sample::Check& check) {
  constexpr int size = 4, window = 5;
  const weft::NativeSparseAttentionOptions options = {.compression_size = size,
                                                      .compression_stride = size,
                                                      .block_size_kv = size,
                                                      .selected_blocks = 4,
                                                      .window_left = window};
  weft::Graph g;
  auto q = g.tensor("q", {1, heads, length, head});
  auto k = g.tensor("k", {1, 1, length, head});
  auto v = g.tensor("v", k.dims());
  auto gates = g.tensor("gates", {1, heads, length, 3});
  auto k_mean = g.avg_pool(k, {.window = {size, 1}}).set_output(true);
  auto v_mean = g.avg_pool(v, {.window = {size, 1}}).set_output(true);
  auto selection = g.select_key_blocks(q, k_mean, length, options).set_output(true);
  auto o = g.native_sparse_attention(q, k_mean, v_mean, k, v, k, v, selection, gates, options).set_output(true);

  sample::Data data(g);
  sample::run(g, data);

  for (const auto& [h, i, c] : sample::indices(heads, length, head)) {
    const auto branch = [&, h = h, i = i, c = c](int gate, const weft::Tensor& keys, const weft::Tensor& values,
                                                 const std::function<bool(int)>& sees) {
      const auto score = [&](int j) { return sees(j) ? score_of(data[q], data[keys], h, i, j) : hidden; };
      return data[gates](0, h, i, gate) * mix_of(data[values], c, score);
    };
    const int position = i;
    const auto has_ended = [&](int j) { return (j + 1) * size - 1 <= position; };
    const auto is_selected = [&](int j) { return j <= position && data[selection](0, 0, position, j / size) != 0; };
    const auto is_recent = [&](int j) { return j <= position && j >= position - window; };
    check(data[o](0, h, i, c),
          branch(0, k_mean, v_mean, has_ended) + branch(1, k, v, is_selected) + branch(2, k, v, is_recent));
  }
}

}  // namespace

int main() {
  sample::Check check;
  documents(check);
  hstu(check);
  native_sparse(check);
  return check.report();
}
