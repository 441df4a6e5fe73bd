// A program's calls as plain data. Tensors may change until `validate`, so nothing is interpreted before then.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cudnn_frontend/tensor.h"

namespace cudnn_frontend::detail {

using Tensor = std::shared_ptr<graph::Tensor_attributes>;
using Integers = std::vector<std::int64_t>;

/// One call of an op. Its ports and settings go by name, and a null tensor stands for one that is left out.
struct Node {
  std::string op;
  std::string name;
  DataType_t compute_type = DataType_t::NOT_SET;
  std::map<std::string, Tensor> inputs;
  std::map<std::string, Tensor> outputs;
  std::map<std::string, Integers> integers;  ///< Enums and bools too.
  std::map<std::string, double> reals;
};

struct Recording {
  DataType_t io_type = DataType_t::NOT_SET;
  DataType_t intermediate_type = DataType_t::NOT_SET;
  DataType_t compute_type = DataType_t::NOT_SET;
  std::vector<Node> nodes;
  std::vector<Tensor> tensors = {};  ///< All that the graph made, even if no node has them.
};

/// What the program asks of a plan.
struct Requirements {
  std::vector<HeurMode_t> modes;
  std::vector<NumericalNote_t> with_numerics;
  std::vector<NumericalNote_t> without_numerics;
  std::vector<BehaviorNote_t> with_behaviors;
  std::vector<BehaviorNote_t> without_behaviors;
  std::vector<std::string> without_engines;
  std::optional<std::int64_t> workspace_limit;
  std::optional<std::int64_t> shared_memory_limit;
  std::optional<std::int64_t> multiprocessors;
  std::optional<std::int64_t> architecture;
  bool builds_often = false;  ///< Then building must be cheap.
  std::string gpu_name;       ///< Empty for any.
};

/// Other dims, strides and types for some tensors, in one run.
struct Overrides {
  Integers uids;
  std::vector<Integers> dims;
  std::vector<Integers> strides;
  Integers other_booleans = {};  ///< As in `Pack`.
};

}  // namespace cudnn_frontend::detail
