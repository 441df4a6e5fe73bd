// A generated step as source text and launch shapes, apart from how it is compiled and run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/cuda.hpp"
#include "weft/engines/engine.hpp"
#include "weft/engines/jit/codegen/dataflow.hpp"
#include "weft/engines/jit/codegen/philox.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/dropout.hpp"
#include "weft/ops/pooling_backward.hpp"

namespace weft::detail::jit {

/// Every kernel takes one struct: the operands' addresses, then the workspace's. It must fit 4 KiB.
inline constexpr std::size_t max_operands = 511;

/// The threads with which one multiprocessor draws its share of the memory's bandwidth.
inline constexpr int saturating_residents = 1024;

/// One launch.
struct Stage {
  std::string name;
  std::int64_t blocks;
  int threads;
  /// The threads that must fit a multiprocessor at once, which sets the registers of each. At 0 the compiler
  /// decides, and may delay loads to save registers.
  int resident_threads = 0;
  /// Its blocks wait for each other. The launch then runs them all at once, or fails.
  bool is_cooperative = false;

  static void fields(auto& self, auto&& each) {
    auto& [name, blocks, threads, resident_threads, is_cooperative] = self;
    each("name", name);
    each("blocks", blocks);
    each("threads", threads);
    each("resident_threads", resident_threads);
    each("is_cooperative", is_cooperative);
  }
};

struct Program {
  std::string source;         ///< It goes after the intrinsics and the library.
  std::vector<Stage> stages;  ///< In the order of their launch. A cache write of no rows has none.
  std::size_t workspace_bytes = 0;
  int shared_bytes = 0;  ///< What `DYNAMIC_SHARED` declares in each stage.

  /// Adds a kernel that runs `statements`, which may use `threads`, `thread` and `block`. Earlier kernels may still be
  /// running during its `prelude`, which must neither read nor write global memory.
  void add_stage(const Stage& stage, std::string_view statements, std::string_view prelude = {}) {
    constexpr std::string_view skeleton = R"cuda(

KERNEL($name, $bounds) {
  constexpr u32 threads = $threads;
  const u32 thread = thread_index();
  const Index block = block_index();
  $prelude
  await_earlier_kernels();
  $statements
}
)cuda";
    if (stage.blocks > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorCode::unsupported, "the kernel ", stage.name, " would need ", stage.blocks, " blocks");
    }
    stages.push_back(stage);
    const int resident_blocks = stage.resident_threads / stage.threads;
    const std::string bounds = text(stage.threads, resident_blocks > 0 ? text(", ", resident_blocks) : "");
    source += fill(skeleton, {{"name", stage.name},
                              {"bounds", bounds},
                              {"threads", stage.threads},
                              {"prelude", prelude},
                              {"statements", statements}});
  }
};

/// The largest offset, flat index or window position of a step.
inline std::int64_t largest_index(const Dataflow& flow) {
  std::int64_t largest = 0;
  for (const ValueId id : concatenated(flow.step().operands, flow.results())) {
    const Value& value = flow[id];
    largest = std::max({largest, value.elements(), span_of(value.dims, strides_of(value))});
  }
  for (const ValueId id : flow.anchors()) {
    const Node& node = flow.producer(id);
    const auto* pool = pool_of(node);
    const auto* convolution = node.op.as<Convolution>();
    if (pool == nullptr && convolution == nullptr) continue;
    const Window& window = pool != nullptr ? pool->window : convolution->window;
    for (int axis = 0; axis < rank(window.padding); ++axis) {
      const std::int64_t image =
          std::max(flow[node.inputs[0]].dim(spatial_start + axis), flow[id].dim(spatial_start + axis));
      largest = std::max(largest, image + window.total_padding(axis));
    }
    if (pool != nullptr) largest = std::max(largest, element_count(pool->taps));
  }
  return largest;
}

inline Reducer reducer_of(const Dataflow& flow, ValueId id) {
  const Node& node = flow.producer(id);
  const auto* pool = pool_of(node);
  return {pool != nullptr ? pool->mode : node.op.as<Reduce>()->mode, node.compute, flow[node.inputs[0]].type};
}

/// The device functions that a step calls, each once.
inline std::string function_definitions(const Dataflow& flow) {
  std::string definitions;
  const auto define = [&](const Function& function) {
    const std::string definition = function.definition();
    if (definitions.find(definition) == std::string::npos) definitions += definition;
  };
  for (const ValueId id : flow.results()) {
    if (flow.producer(id).op.as<Dropout>() != nullptr) {
      if (definitions.find(philox_source) == std::string::npos) definitions += philox_source;
    } else if (flow.is_elementwise(id)) {
      define(flow.function(id));
    } else if (flow.producer(id).op.role() == Role::reduction) {
      define(reducer_of(flow, id).prepare());
      define(reducer_of(flow, id).join());
    } else {
      for (const PointwiseMode mode : {PointwiseMode::add, PointwiseMode::mul}) {
        define({mode, flow.producer(id).compute});
      }
    }
  }
  return definitions;
}

/// A program with the declarations for a step, and no stage yet.
inline Program start_program(const Dataflow& flow) {
  constexpr std::string_view skeleton = R"cuda(
using Index = $index;

struct Arguments {
  $pointers
  char* workspace;
};

$functions
)cuda";
  std::string pointers;
  for (const ValueId id : flow.step().operands) {
    pointers += text(flow[id].is_input() ? "const " : "", type_name(flow[id].type), "* p", id, ";\n");
  }
  // The spare bit is for threads past the end, and for positions in the padding, which wrap around.
  const bool is_narrow = largest_index(flow) <= std::numeric_limits<std::int32_t>::max();
  return {
      fill(skeleton,
           {{"index", is_narrow ? "u32" : "u64"}, {"pointers", pointers}, {"functions", function_definitions(flow)}}),
      {}};
}

/// What programs are made for.
struct Target {
  Gpu gpu;
  bool thorough = false;
  std::function<std::unique_ptr<Kernel>(const Program&)> load;

  /// The threads below which a kernel waits on latency and not on bandwidth.
  std::int64_t saturating_threads() const { return std::int64_t{gpu.multiprocessors} * saturating_residents; }
};

/// Collects a family's variants for one step, the best guess first. Source is generated only when one is built.
class Variants {
 public:
  Variants(std::shared_ptr<const Dataflow> flow, const Target& target) : flow_(std::move(flow)), target_(target) {}

  const Dataflow& flow() const { return *flow_; }
  const Target& target() const { return target_; }

  /// Variants with equal labels are equal, and only the first is kept.
  void add(const std::string& label, double slowdown, std::function<Program(const Dataflow&)> generate) {
    const auto has_label = [&](const Candidate& candidate) { return candidate.label == label; };
    if (!target_.thorough && !candidates_.empty()) return;
    if (std::any_of(candidates_.begin(), candidates_.end(), has_label)) return;
    candidates_.push_back({label, slowdown, [flow = flow_, load = target_.load, generate = std::move(generate)] {
                             return load(generate(*flow));
                           }});
  }

  Offer offer() { return {std::move(candidates_), {}}; }

 private:
  std::shared_ptr<const Dataflow> flow_;
  const Target& target_;
  std::vector<Candidate> candidates_;
};

/// Whether fusing makes a large kernel redo so much work on broadcast values that arithmetic would bound it.
inline bool repeats_too_much(const Dataflow& flow, const Values& targets, const Dims& dims) {
  return element_count(dims) >= (1 << 20) && flow.repeated_cost(targets, dims) > 16;
}

}  // namespace weft::detail::jit
