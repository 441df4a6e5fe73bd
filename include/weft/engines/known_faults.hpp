// The one table of faults in cuBLASLt and cuDNN that can reach a plan, by library, version and GPU.
// A candidate that matches an entry is never taken. planner/tune/exact_check.hpp catches faults that are not listed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "weft/engines/step.hpp"
#include "weft/ops/attention.hpp"
#include "weft/ops/convolution.hpp"

namespace weft::detail {

/// A library's kernel for a step, as far as the table asks about it.
struct LibraryCall {
  const Step& step;
  bool uses_cudnn = false;
  bool uses_cublaslt = false;  ///< Some of cuDNN's engines do, with an algorithm that they do not tell.
  std::int64_t cudnn_engine = none;
  int algorithm = none;  ///< cuBLASLt's.
  int k_splits = 1;
  bool shares_factor = false;  ///< Among the entries of a batch of cuBLASLt's.

  const Node& node() const { return step.ir.nodes.front(); }
  const Value& input(int port) const { return step.ir[node().inputs[port]]; }
  bool has(int port) const { return node().inputs[port] != none; }

  const Attention* attention() const { return attention_of(node().op); }
  AttentionSizes sizes() const { return attention()->sizes(step.ir, node()); }
  bool is_attention_backward() const { return node().op.as<SdpaBackward>() != nullptr; }
  const Convolution* convolution() const { return node().op.as<Convolution>(); }

  /// The terms of each sum, in a matmul or a 1x1 convolution.
  std::int64_t k() const { return input(0).dim(convolution() != nullptr ? 1 : -1); }

  /// Whether a factor is one row or one column.
  bool has_vector_factor() const { return input(0).elements() == k() || input(1).elements() == k(); }

  /// The most that any operand has of `measure`.
  std::int64_t largest(std::int64_t (*measure)(const Value&)) const {
    std::int64_t most = 0;
    for (const ValueId id : step.operands) most = std::max(most, measure(step.ir[id]));
    return most;
  }
};

enum class Library { cublaslt, cudnn };

struct KnownFault {
  static constexpr std::size_t unfixed = std::numeric_limits<std::size_t>::max();

  Library library;
  /// Versions as the library gives them: 130100 is 13.1.0. `first` is 0 where the source names none.
  std::size_t first;
  std::size_t fixed;
  std::span<const std::size_t> patches = {};  ///< Earlier versions that are fixed too, each up to its next minor one.
  int first_architecture = 0;
  int last_architecture = std::numeric_limits<int>::max();
  std::string_view effect;
  std::string_view source;
  bool (*applies)(const LibraryCall&);

  bool affects(std::size_t version, int architecture) const {
    const auto mends = [&](std::size_t patch) { return version >= patch && version / 100 == patch / 100; };
    return version >= first && version < fixed && std::none_of(patches.begin(), patches.end(), mends) &&
           architecture >= first_architecture && architecture <= last_architecture;
  }
};

inline std::int64_t widest_pitch_bytes(const Value& value) {
  const Dims strides = broadcast_strides(value, value.rank());
  return strides.empty() ? 0 : *std::max_element(strides.begin(), strides.end()) * element_bytes(value.type);
}

inline std::int64_t span_elements(const Value& value) { return span_of(value.dims, strides_of(value)); }

/// The releases that carry the fixes of cuBLAS 13.3 back.
inline constexpr std::size_t cublas_patches[] = {120805, 120902, 130101, 130202};

inline constexpr KnownFault known_faults[] = {
    {.library = Library::cublaslt,
     .first = 120603,
     .fixed = 130800,
     .first_architecture = 90,
     .last_architecture = 119,
     .effect = "a split of k drops the last terms",
     .source = "CUDA 13.4 update 1 release notes, 6580689",
     // The notes ask for a multiple of the stage's depth, and every depth is one of 8.
     .applies =
         [](const LibraryCall& call) {
           return call.algorithm == 66 && call.k() % call.k_splits != 0 && call.k() / call.k_splits % 8 == 0;
         }},
    {.library = Library::cublaslt,
     .first = 120603,
     .fixed = 130300,
     .patches = cublas_patches,
     .first_architecture = 90,
     .last_architecture = 119,
     .effect = "a pitch of 2^31 bytes overflows",
     .source = "CUDA 13.2 release notes, CUB-9572",
     .applies = [](const LibraryCall& call) { return call.largest(widest_pitch_bytes) >= std::int64_t{1} << 31; }},
    {.library = Library::cublaslt,
     .first = 120800,
     .fixed = 130300,
     .patches = cublas_patches,
     .first_architecture = 100,
     .last_architecture = 119,
     .effect = "it goes wrong beside another kernel that uses tensor memory",
     .source = "CUDA 13.2 release notes, 5807900",
     .applies = [](const LibraryCall& call) { return call.algorithm == 66 || call.algorithm == none; }},
    {.library = Library::cublaslt,
     .first = 130100,
     .fixed = 130601,
     .first_architecture = 120,
     .last_architecture = 129,
     .effect = "it reads out of bounds when a batch shares a factor",
     .source = "cuBLAS 13.6.1 patch notes, 6040940; for cuDNN's engines, PyTorch pull request 190112",
     .applies = [](const LibraryCall& call) { return call.uses_cudnn || call.shares_factor; }},
    {.library = Library::cublaslt,
     .first = 0,
     .fixed = 130002,
     .effect = "products of i8 can be wrong",
     .source = "CUDA 13.0 update 1 release notes, CUB-8874",
     .applies = [](const LibraryCall& call) { return call.input(0).type == i8; }},
    {.library = Library::cublaslt,
     .first = 0,
     .fixed = 120804,
     .effect = "a single row or column goes wrong with a bias, or past 2^31 elements",
     .source = "CUDA 12.8 update 1 release notes, 5104822, 5113092 and 4959900",
     .applies =
         [](const LibraryCall& call) {
           const bool has_addend = call.step.operands.size() > 3;
           return call.has_vector_factor() && (has_addend || call.largest(span_elements) > std::int64_t{1} << 31);
         }},
    {.library = Library::cublaslt,
     .first = 130600,
     .fixed = 130601,
     .first_architecture = 120,
     .last_architecture = 129,
     .effect = "a very long row or column is added to wrongly",
     .source = "cuBLAS 13.6.1 patch notes, CUB-10445",
     .applies = [](const LibraryCall& call) { return call.has_vector_factor() && call.step.operands.size() > 3; }},

    {.library = Library::cudnn,
     .first = 91400,
     .fixed = 91401,
     .effect = "a window that is not causal goes wrong over more than 1,024 keys",
     .source = "the guards of cudnn-frontend and Transformer Engine",
     .applies =
         [](const LibraryCall& call) {
           const Attention* op = call.attention();
           return op != nullptr && op->left && op->right != 0 && call.sizes().keys > 1024;
         }},
    {.library = Library::cudnn,
     .first = 0,
     .fixed = 91501,
     .effect = "gradients of attention can be NaN unless the keys are a multiple of 128",
     .source = "cudnn-frontend issue 160",
     .applies =
         [](const LibraryCall& call) {
           return call.is_attention_backward() && call.sizes().keys % 128 != 0 && !call.has(Attention::seq_len_kv);
         }},
    {.library = Library::cudnn,
     .first = 0,
     .fixed = KnownFault::unfixed,
     .last_architecture = 89,
     .effect = "gradients of ragged attention are not supported, but are offered",
     .source = "cuDNN 9.18.1 release notes, and the guards of cudnn-frontend",
     .applies =
         [](const LibraryCall& call) { return call.is_attention_backward() && call.has(Attention::ragged_offsets_q); }},
    {.library = Library::cudnn,
     .first = 0,
     .fixed = KnownFault::unfixed,
     .first_architecture = 120,
     .last_architecture = 129,
     .effect = "gradients of ragged attention are wrong",
     .source = "Transformer Engine issue 3333",
     .applies =
         [](const LibraryCall& call) { return call.is_attention_backward() && call.has(Attention::ragged_offsets_q); }},
    {.library = Library::cudnn,
     .first = 91900,
     .fixed = 92501,
     .first_architecture = 100,
     .last_architecture = 119,
     .effect = "attention of a single query is wrong",
     .source = "PyTorch issue 193893",
     .applies = [](const LibraryCall& call) { return call.attention() != nullptr && call.sizes().queries == 1; }},
    {.library = Library::cudnn,
     .first = 0,
     .fixed = 92400,
     .effect = "grouped convolutions give results that differ from run to run",
     .source = "PyTorch pull requests 188318 and 189483",
     .applies =
         [](const LibraryCall& call) {
           const Convolution* op = call.convolution();
           const bool is_forward = op != nullptr && op->pass == Convolution::Pass::fprop;
           return is_forward && call.input(0).dim(1) != call.input(1).dim(1) && call.cudnn_engine == 5;
         }},
};

/// The table, for one GPU and the libraries that are loaded.
struct FaultTable {
  int architecture = 0;
  std::size_t cublaslt_version = 0;
  std::size_t cudnn_version = 0;
  std::span<const KnownFault> faults = known_faults;

  /// The reason not to take `call`; empty if there is none.
  std::string find(const LibraryCall& call) const {
    for (const KnownFault& fault : faults) {
      const bool is_cudnn = fault.library == Library::cudnn;
      if (!(is_cudnn ? call.uses_cudnn : call.uses_cublaslt)) continue;
      if (!fault.affects(is_cudnn ? cudnn_version : cublaslt_version, architecture) || !fault.applies(call)) continue;
      return text("a known fault of ", is_cudnn ? "cuDNN" : "cuBLASLt", ": ", fault.effect, " (", fault.source, ')');
    }
    return {};
  }
};

}  // namespace weft::detail
