// The calls into cuBLASLt: describing a `Gemm`, and finding algorithms for it.
#pragma once

#include <cublasLt.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/core/error.hpp"
#include "weft/engines/cublaslt/gemm.hpp"
#include "weft/engines/cuda.hpp"

namespace weft::detail::cublaslt {

/// Hopper's kernels can use this much.
inline constexpr std::uint64_t max_workspace_bytes = std::uint64_t{32} << 20;

inline void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_NOT_SUPPORTED ? ErrorCode::unsupported : ErrorCode::backend, "cuBLASLt failed to ",
       action, ": ", cublasLtGetStatusName(status));
}

/// The one for the current GPU, which is `ordinal`. Threads may use it at the same time. It is never destroyed: that
/// would wait for the whole GPU, and so spoil any capture under way.
inline cublasLtHandle_t shared_handle(int ordinal) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, cublasLtHandle_t>;
  const std::scoped_lock lock(mutex);
  if (const auto found = handles.find(ordinal); found != handles.end()) return found->second;
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "create a handle");
  return handles[ordinal] = handle;
}

// An attribute's size is checked, so each call names the type that cublasLt.h gives for it.

template <class T>
void set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  check(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(T)), "set an attribute of a matmul");
}

template <class T>
void set(cublasLtMatrixLayoutOpaque_t& layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
  check(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof(T)), "set an attribute of a matrix");
}

template <class T>
void set(cublasLtMatmulPreferenceOpaque_t& preference, cublasLtMatmulPreferenceAttributes_t attribute, T value) {
  check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(T)), "set a preference");
}

/// 0 where the algorithm has no such attribute.
template <class T>
T get(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  T value = 0;
  std::size_t written = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute, &value, sizeof(T), &written);
  return status == CUBLAS_STATUS_SUCCESS ? value : 0;
}

/// Indexed by `DataType`.
inline constexpr cudaDataType cuda_types[] = {CUDA_R_16F,     CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F,
                                              CUDA_R_32I,     CUDA_R_64I,  CUDA_R_8U,  CUDA_R_8F_E4M3,
                                              CUDA_R_8F_E5M2, CUDA_R_8I,   CUDA_R_8U};
static_assert(std::size(cuda_types) == std::size(type_table));

constexpr cudaDataType cuda_type(DataType type) { return cuda_types[static_cast<int>(type)]; }

inline cublasComputeType_t compute_type_of(const Gemm& gemm) {
  if (gemm.compute_type() != f32) return gemm.compute_type() == f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32I;
  return gemm.allows_tf32 && gemm.a_type == f32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

inline cublasLtEpilogue_t epilogue_of(const Gemm& gemm) {
  const bool has_bias = gemm.bias != none;
  switch (gemm.activation) {
    case Activation::relu:
      return has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::gelu_approx_tanh:
      return has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    case Activation::identity:
      break;
  }
  return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// The descriptors of one call. They hold the address of the bias, so each call makes its own, on the stack.
class Descriptors {
 public:
  Descriptors(const Gemm& gemm, const void* bias) {
    check(cublasLtMatmulDescInit(&operation, compute_type_of(gemm), cuda_type(gemm.compute_type())),
          "describe a matmul");
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(gemm));
    if (gemm.bias != none) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    describe(a, gemm.a, gemm.a_type, gemm.m, gemm.k, gemm.batch);
    describe(b, gemm.b, gemm.b_type, gemm.k, gemm.n, gemm.batch);
    describe(c, gemm.c.value_or(gemm.d), gemm.result_type, gemm.m, gemm.n, gemm.batch);
    describe(d, gemm.d, gemm.result_type, gemm.m, gemm.n, gemm.batch);
  }

  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;

  /// `index` is that in `Gemm::scales`. Both multiply the product, so it does not matter which is whose.
  void set_scale(int index, const void* address) {
    set(operation, index == 0 ? CUBLASLT_MATMUL_DESC_A_SCALE_POINTER : CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, address);
  }

  cublasLtMatmulDescOpaque_t operation = {};
  cublasLtMatrixLayoutOpaque_t a = {}, b = {}, c = {}, d = {};

 private:
  /// A layout gives the sizes in memory, before the transpose.
  static void describe(cublasLtMatrixLayoutOpaque_t& layout, const Matrix& matrix, DataType type, std::int64_t rows,
                       std::int64_t columns, std::int64_t batch) {
    if (matrix.transposed) std::swap(rows, columns);
    check(cublasLtMatrixLayoutInit(&layout, cuda_type(type), rows, columns, matrix.leading_dim), "describe a matrix");
    if (batch == 1) return;
    set<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
};

/// Limits the search for algorithms to those that suit the operands' alignment and keep our precision.
inline void restrict_search(cublasLtMatmulPreferenceOpaque_t& preference, const Gemm& gemm) {
  check(cublasLtMatmulPreferenceInit(&preference), "describe a search");
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace_bytes);
  // The other schemes round the partial sums of a split K to the result's type.
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  const auto promise = [&](cublasLtMatmulPreferenceAttributes_t attribute, const Matrix& matrix) {
    set<std::uint32_t>(preference, attribute, std::min(matrix.alignment, 256));  // no algorithm asks for more
  };
  promise(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.a);
  promise(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.b);
  promise(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.c.value_or(gemm.d));
  promise(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.d);
}

inline constexpr int max_algorithms = 12;

struct Algorithm {
  cublasLtMatmulAlgo_t config;
  std::size_t workspace_bytes;

  static void fields(auto& self, auto&& each) {
    auto& [config, workspace_bytes] = self;
    for (auto& word : config.data) each("config", word);  // cuBLASLt documents it as plain data, for one version
    each("workspace_bytes", workspace_bytes);
  }
};

struct Search {
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  std::vector<Algorithm> algorithms;  ///< Best first.
};

/// For a question, which reads nothing from the bias and the scales, but takes their alignment from their addresses.
class ProbeDescriptors : public Descriptors {
 public:
  explicit ProbeDescriptors(const Gemm& gemm) : Descriptors(gemm, aligned()) {
    for (const int index : {0, 1}) {
      if (gemm.scales[index] != none) set_scale(index, aligned());
    }
  }

 private:
  static const void* aligned() { return reinterpret_cast<const void*>(std::uintptr_t{vector_bytes}); }
};

/// Whether an algorithm that was found for other sizes takes these too.
inline bool serves(cublasLtHandle_t handle, const Gemm& gemm, const Algorithm& algorithm) {
  ProbeDescriptors call(gemm);
  cublasLtMatmulHeuristicResult_t result = {};
  return cublasLtMatmulAlgoCheck(handle, &call.operation, &call.a, &call.b, &call.c, &call.d, &algorithm.config,
                                 &result) == CUBLAS_STATUS_SUCCESS &&
         result.workspaceSize <= algorithm.workspace_bytes;
}

/// Asks the heuristics for at most `limit` algorithms.
inline Search find_algorithms(cublasLtHandle_t handle, const Gemm& gemm, int limit) {
  ProbeDescriptors call(gemm);
  cublasLtMatmulPreferenceOpaque_t preference = {};
  restrict_search(preference, gemm);

  cublasLtMatmulHeuristicResult_t found[max_algorithms] = {};  // nvcc 13.0 crashes on a std::vector of these
  int count = 0;
  Search search;
  search.status = cublasLtMatmulAlgoGetHeuristic(handle, &call.operation, &call.a, &call.b, &call.c, &call.d,
                                                 &preference, std::min(limit, max_algorithms), found, &count);
  for (int i = 0; i < count && search.status == CUBLAS_STATUS_SUCCESS; ++i) {
    if (found[i].state == CUBLAS_STATUS_SUCCESS) search.algorithms.push_back({found[i].algo, found[i].workspaceSize});
  }
  return search;
}

/// The tile and the cluster are values of cublasLtMatmulTile_t and cublasLtClusterShape_t.
inline std::string label_of(const cublasLtMatmulAlgo_t& algorithm) {
  return text("algo=", get<std::int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID),
              " tile=", get<std::uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID),
              " split_k=", get<std::int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM),
              " cluster=", get<std::uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID));
}

}  // namespace weft::detail::cublaslt
