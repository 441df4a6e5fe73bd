#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/cache.hpp"
#include "weft/graph.hpp"
#include "weft/pack/variant_pack.hpp"
#include "weft/runtime/allocator.hpp"
#include "weft/weights/safetensors.hpp"

namespace weft {

namespace detail {
class Constants;
class WeightStore;
}  // namespace detail

struct WeightsOptions {
  /// The values never change, so plans may fold batch norms and other scales into them. `update` then throws.
  bool frozen = false;
  /// For the weights and what plans derive from them; cudaMalloc unless given. It must give memory that no enqueued
  /// work still uses.
  Allocator allocator = {};
  /// For the one kernel that changes a tensor's layout.
  Cache cache = {};
};

/// Constants by name, held once on one GPU for any number of graphs, plans and sizes. Give it as
/// `CompileOptions::constants`: each input whose name it has is then a constant.
/// Copies share it, and so may threads. Plans keep it alive.
class Weights {
 public:
  /// For the current GPU.
  WEFT_ENTRY explicit Weights(const WeightsOptions& options = {});

  // With no move, none is ever empty.
  Weights(const Weights&) = default;
  Weights& operator=(const Weights&) = default;

  /// Adds a tensor in row-major order, from device or host memory. It copies after the work on `stream`, and waits.
  WEFT_ENTRY void set(const std::string& name, DataType type, const Dims& dims, const void* data,
                      cudaStream_t stream = nullptr);

  /// The same for a DLPack tensor, with any strides.
  WEFT_ENTRY void set(const std::string& name, const VariantPack::Data& tensor, cudaStream_t stream = nullptr);

  /// The same with the name, type and dims of a graph's input. A pointer is to memory with its strides too.
  WEFT_ENTRY void set(const Tensor& input, const VariantPack::Data& data, cudaStream_t stream = nullptr);

  /// Adds a tensor that stays in the caller's device memory, which must be there while graphs that read it are in use.
  /// Each run sees what was written there before it on its stream, also when a CUDA graph replays it.
  WEFT_ENTRY void borrow(const std::string& name, const VariantPack::Data& tensor);
  WEFT_ENTRY void borrow(const Tensor& input, const VariantPack::Data& data);

  /// Adds the tensors of a checkpoint, one at a time.
  WEFT_ENTRY void load(const Safetensors& checkpoint, const LoadOptions& options = {});

  /// Enqueues a change of a tensor's values, which the later runs on `stream` see, of every plan and CUDA graph. Runs
  /// on other streams must be ordered before or after it. A pointer is to memory with the strides that `set` was given.
  WEFT_ENTRY void update(const std::string& name, const VariantPack::Data& data, cudaStream_t stream);

  WEFT_ENTRY bool contains(const std::string& name) const;

  /// In alphabetical order.
  WEFT_ENTRY std::vector<std::string> names() const;

  /// The device memory that it holds, with what its plans have derived from it.
  WEFT_ENTRY std::size_t size_in_bytes() const;

 private:
  friend class detail::Constants;

  std::shared_ptr<detail::WeightStore> store_;
  int device_;
};

/// The constants of a plan: a variant pack, a `Weights`, or both. An entry of the pack goes before a weight of its
/// name.
class ConstantPack : public VariantPack {
 public:
  using VariantPack::VariantPack;

  ConstantPack() = default;
  ConstantPack(VariantPack pack) : VariantPack(std::move(pack)) {}
  ConstantPack(const Weights& weights, VariantPack pack = {}) : VariantPack(std::move(pack)), weights_(weights) {}

  const std::optional<Weights>& weights() const { return weights_; }

 private:
  std::optional<Weights> weights_;
};

}  // namespace weft
