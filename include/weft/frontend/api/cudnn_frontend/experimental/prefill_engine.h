// Causal attention on bf16 as one call, for the programs that use the frontend's prefill engines without a graph.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cudnn_frontend.h"

namespace cudnn_frontend::experimental {

struct AttentionShape_t {
  std::uint32_t b, q_h, k_h, v_h, s_q, s_kv, d_qk, d_v;
};

/// The first `execute` for each shape builds a graph. One engine serves one thread at a time.
template <int Generation>
class PrefillEngine {
  using Strides = detail::Integers;

 public:
  error_t check_support(const AttentionShape_t& /*shape*/, int architecture) const {
    if (architecture / 10 == Generation) return {};
    return {error_code_t::GRAPH_NOT_SUPPORTED, "this prefill engine is not for sm_" + std::to_string(architecture)};
  }

  error_t build() {
    cudnnHandle_t handle = nullptr;
    if (cudnnCreate(&handle) != CUDNN_STATUS_SUCCESS) return {error_code_t::HANDLE_ERROR, "cuDNN made no handle"};
    handle_.reset(handle, cudnnDestroy);
    return {};
  }

  /// Its scratch comes from the stream's memory pool.
  static std::int64_t get_workspace_size() { return 0; }

  error_t execute(int batch, int heads, int kv_heads, int queries, int keys, int head, void* q,
                  const Strides& q_strides, void* k, const Strides& k_strides, void* v, const Strides& v_strides,
                  void* o, const Strides& o_strides, void* max, const Strides& max_strides, void* sum_exp,
                  const Strides& sum_exp_strides, void* /*workspace*/, int /*device*/, cudaStream_t stream,
                  std::optional<float> scale = {}) {
    graph::Graph described;
    std::unordered_map<std::int64_t, void*> pack;
    const auto place = [&](const detail::Tensor& tensor, void* data, const detail::Integers& dims, Strides strides) {
      strides.resize(dims.size(), 1);
      tensor->set_uid(static_cast<std::int64_t>(pack.size())).set_dim(dims).set_stride(strides).set_output(true);
      tensor->set_data_type(dims.back() == 1 ? DataType_t::FLOAT : DataType_t::BFLOAT16);
      pack[tensor->get_uid()] = data;
      return tensor;
    };
    const auto blank = [&] { return described.tensor(graph::Tensor_attributes()); };
    graph::SDPA_attributes with;
    with.set_causal_mask(true).set_attn_scale(scale.value_or(1 / std::sqrt(static_cast<float>(head))));
    with.set_logit_max(place(blank(), max, {batch, heads, queries, 1}, max_strides));
    with.set_score_sum_exp(place(blank(), sum_exp, {batch, heads, queries, 1}, sum_exp_strides));
    const detail::Tensor query = place(blank(), q, {batch, heads, queries, head}, q_strides);
    const detail::Tensor key = place(blank(), k, {batch, kv_heads, keys, head}, k_strides);
    const detail::Tensor value = place(blank(), v, {batch, kv_heads, keys, head}, v_strides);
    place(described.sdpa(query, key, value, with)[0], o, {batch, heads, queries, head}, o_strides);

    const std::size_t form = described.key();
    if (graphs_.count(form) == 0) {  // NOLINT(readability-container-contains): this is C++17
      if (error_t status = described.build({HeurMode_t::OPENSOURCE}); status.is_bad()) return status;
      graphs_.emplace(form, std::move(described));
    }
    return run(graphs_.at(form), pack, stream);
  }

 private:
  error_t run(const graph::Graph& graph, detail::Pack pack, cudaStream_t stream) const {
    if (cudnnSetStream(handle_.get(), stream) != CUDNN_STATUS_SUCCESS) {
      return {error_code_t::HANDLE_ERROR, "the prefill engine is not built, or the stream is not valid"};
    }
    void* scratch = nullptr;
    if (const cudaError_t status = cudaMallocAsync(&scratch, graph.get_workspace_size(), stream);
        status != cudaSuccess) {
      return {error_code_t::CUDA_API_FAILED, cudaGetErrorString(status)};
    }
    error_t status = graph.execute(handle_.get(), pack, scratch);
    if (scratch != nullptr) cudaFreeAsync(scratch, stream);
    return status;
  }

  std::shared_ptr<cudnnContext> handle_;
  std::map<std::size_t, graph::Graph> graphs_;
};

}  // namespace cudnn_frontend::experimental
