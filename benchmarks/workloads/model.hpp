// A graph whose inputs and outputs are PyTorch's tensors, and which can be built whole or one part at a time.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <weft/graph.hpp>
#include <weft/reference.hpp>

namespace workloads {

using weft::Tensor;

struct Argument {
  DLTensor tensor;
  bool is_constant;
};

/// What the caller provides, and all parts of a workload share.
struct Environment {
  std::map<std::string, Argument> arguments;  ///< The outputs are "output.0", "output.1" and so on.
  std::function<void*(std::size_t bytes)> allocate;
  std::map<int, void*> cut_buffers = {};  ///< By the part that writes them.
};

/// Each call of `cut` or `output` ends a part. To build one part, a workload's whole definition runs: the results of
/// earlier parts become inputs, this part's result is the only output, and Weft prunes whatever that does not need.
class Model : public weft::Graph {
 public:
  /// Without `part` it is the whole graph.
  explicit Model(Environment& environment, std::optional<int> part = {}) : environment_(environment), part_(part) {}

  bool has_input(const std::string& name) const { return environment_.arguments.contains(name); }

  /// Declares the caller's tensor of that name, with its type, dims and strides.
  Tensor input(const std::string& name);

  /// Declares one of the tensors that PyTorch's function takes as `*list`.
  Tensor input(const std::string& list, int index) { return input(list + '.' + std::to_string(index)); }

  /// Makes `result` the next output, in the layout of PyTorch's.
  Tensor output(const Tensor& result);

  /// Marks where a caller who ran the graph piece by piece would store a tensor. The whole graph ignores it.
  Tensor cut(const Tensor& result);

  /// `cache_write`, which is never pruned, in the one part to which it belongs.
  Tensor write_cache(const Tensor& cache, const Tensor& values, const Tensor& position);

  int part_count() const { return parts_ended_; }
  const weft::VariantPack& pack() const { return pack_; }
  const weft::VariantPack& constants() const { return constants_; }

 private:
  bool is_in_wanted_part() const { return !part_ || *part_ == parts_ended_; }
  bool is_before_wanted_part() const { return part_ && parts_ended_ < *part_; }
  const Argument& argument(const std::string& name) const;

  Environment& environment_;
  std::optional<int> part_;
  int parts_ended_ = 0;
  int outputs_ = 0;
  weft::VariantPack pack_;
  weft::VariantPack constants_;
};

/// By the names that the workloads have in Python.
using Definitions = std::map<std::string, void (*)(Model&)>;

Definitions convolution_workloads();
Definitions transformer_workloads();
Definitions attention_workloads();
Definitions recurrent_workloads();
Definitions expert_workloads();
Definitions resnet_workloads();
Definitions held_out_workloads();

}  // namespace workloads
