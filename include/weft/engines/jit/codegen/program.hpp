// A generated step as source text and launch shapes, apart from how it is compiled and run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engines/cuda.hpp"
#include "weft/engines/engine.hpp"
#include "weft/engines/jit/codegen/dataflow.hpp"
#include "weft/engines/jit/codegen/launch.hpp"
#include "weft/engines/jit/codegen/struct.hpp"
#include "weft/ops/convolution.hpp"
#include "weft/ops/dropout.hpp"
#include "weft/ops/pooling_backward.hpp"

namespace weft::detail::jit {

/// The threads with which one multiprocessor draws its share of the memory's bandwidth.
inline constexpr int saturating_residents = 1024;

struct Program {
  struct Pointer {
    std::string pointee, name;
  };

  std::string index_type = "u32";
  std::vector<Pointer> pointers = {};                 ///< The operands in `Arguments`.
  std::vector<std::string> headers = {"kernel.cuh"};  ///< Under weft/device.
  std::string source = {};                            ///< It goes after `Index` and `Arguments`.
  std::vector<Stage> stages = {};  ///< In the order of their launch. A cache write of no rows has none.
  Parameters parameters = {};
  SymInt workspace_bytes = 0;
  int shared_bytes = 0;  ///< What `DYNAMIC_SHARED` declares in each stage.

  void include(const std::string& header) {
    if (std::find(headers.begin(), headers.end(), header) == headers.end()) headers.push_back(header);
  }

  /// Returns the struct's name.
  std::string define(const Struct& definition) {
    source += definition.definition();
    return definition.name();
  }

  /// Both return an expression for the new argument. A scalar's value is not in the source, so programs that differ
  /// only in scalars and tensor maps share their machine code.
  std::string add_scalar(std::int64_t value) {
    parameters.scalars.push_back(value);
    return text("at.scalars[", parameters.scalars.size() - 1, ']');
  }
  std::string add_tensor_map(const TensorMap& map) {
    parameters.tensor_maps.push_back(map);
    return text("at.maps[", parameters.tensor_maps.size() - 1, ']');
  }

  /// Adds a kernel that calls `instance(at)`, where `instance` is a kernel template with its arguments.
  /// With live sizes a launch may have more blocks than `stage` asks for. Those end at once.
  void add_kernel(const Stage& stage, std::string_view instance) {
    if (stage.blocks.most() > std::numeric_limits<std::int32_t>::max()) {
      fail(ErrorCode::unsupported, "the kernel ", stage.name, " would need ", stage.blocks.most(), " blocks");
    }
    stages.push_back(stage);
    const int resident_blocks = stage.resident_threads / stage.threads;
    const std::string bounds = text(stage.threads, resident_blocks > 0 ? text(", ", resident_blocks) : "");
    const std::string guard = stage.blocks.is_constant() ? ""
                                                         : text("  if (block_index() >= ", spell(stage.blocks),
                                                                ") return await_earlier_kernels();\n");
    source += text("\nKERNEL(", stage.name, ", ", bounds, ") {\n  const Arguments& at = arguments_of(parameter);\n",
                   guard, "  ", instance, "(at);\n}\n");
  }

  std::string includes() const {
    std::string lines;
    for (const std::string& header : headers) lines += text("#include \"weft/device/", header, "\"\n");
    return lines;
  }

  /// All but the includes, in a namespace where its own names hide those of weft/device.
  std::string definitions(std::string_view space = "program") const {
    constexpr std::string_view skeleton = R"cuda(
namespace weft::device::$space {

using ProgramIndex = $index;
using Index = ProgramIndex;

struct Parameter {
  $maps
  $pointers
  char* workspace;
  $scalars
  $sizes
};
$arguments
using ProgramArguments = Arguments;

$source

}
)cuda";
    const auto array = [](std::string_view declaration, std::size_t size) {
      return size == 0 ? "" : text(declaration, '[', size, "];");
    };
    return fill(skeleton,
                {{"space", space},
                 {"index", index_type},
                 {"maps", array("TensorMap maps", parameters.tensor_maps.size())},
                 {"pointers", pointer_declarations()},
                 {"scalars", array("i64 scalars", parameters.scalars.size())},
                 {"sizes", parameters.symbols > 0 ? text("RunTimeSizes<", parameters.symbols, "> sizes;") : ""},
                 {"arguments", arguments()},
                 {"source", source}});
  }

  /// What the compiler is given.
  std::string unit() const { return text(includes(), '\n', definitions()); }

  std::string pointer_declarations() const {
    std::string lines;
    for (const Pointer& pointer : pointers) lines += text(pointer.pointee, "* ", pointer.name, ";\n");
    return lines;
  }

  /// Defines `Arguments`. A ranged kernel has a copy of its parameter, for which it reads any live sizes only once.
  std::string arguments() const {
    if (parameters.symbols == 0) {
      return "using Arguments = Parameter;\nDEVICE const Arguments& arguments_of(const Parameter& p) { return p; }";
    }
    constexpr std::string_view skeleton = R"cuda(
struct Arguments {
  const TensorMap* maps;
  $pointers
  char* workspace;
  const i64* scalars;
  Lanes<i64, $symbols> sizes;
};
DEVICE Arguments arguments_of(const Parameter& p) { return {$maps, $addresses p.workspace, $scalars, p.sizes.read()}; }
)cuda";
    std::string addresses;
    for (const Pointer& pointer : pointers) addresses += text("p.", pointer.name, ", ");
    return fill(skeleton, {{"pointers", pointer_declarations()},
                           {"symbols", parameters.symbols},
                           {"maps", parameters.tensor_maps.empty() ? "nullptr" : "p.maps"},
                           {"addresses", addresses},
                           {"scalars", parameters.scalars.empty() ? "nullptr" : "p.scalars"}});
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

/// The device's `Accumulator` for the result `id` of a reduction or a pooling.
inline std::string accumulator_type(const Dataflow& flow, ValueId id, int width) {
  const Node& node = flow.producer(id);
  const auto* pool = pool_of(node);
  const ReductionMode mode = pool != nullptr ? pool->mode : node.op.as<Reduce>()->mode;
  return template_id("Accumulator", text("ReductionMode::", mode), type_name(node.compute),
                     type_name(flow[node.inputs[0]].type), width);
}

/// Adds the device functions that a step calls, each once.
inline void define_functions(Program& program, const Dataflow& flow) {
  const auto define = [&](const Function& function) {
    const std::string definition = function.definition();
    if (program.source.find(definition) == std::string::npos) program.source += definition;
  };
  for (const ValueId id : flow.results()) {
    if (flow.producer(id).op.as<Dropout>() != nullptr) continue;
    if (flow.is_elementwise(id)) {
      define(flow.function(id));
    } else if (flow.producer(id).op.role() != Role::reduction) {
      for (const PointwiseMode mode : {PointwiseMode::add, PointwiseMode::mul}) {
        define({mode, flow.producer(id).compute});
      }
    }
  }
}

/// A program with the declarations for a step, and no stage yet. `headers` are files under weft/device.
inline Program start_program(const Dataflow& flow, const std::vector<std::string>& headers = {}) {
  Program program;
  program.parameters.symbols = flow.symbols().list().size();
  // The spare bit is for threads past the end, and for positions in the padding, which wrap around.
  if (largest_index(flow) > std::numeric_limits<std::int32_t>::max()) program.index_type = "u64";
  for (const ValueId id : flow.step().operands) {
    program.pointers.push_back({text(flow[id].is_input() ? "const " : "", type_name(flow[id].type)), text('p', id)});
  }
  for (const ValueId id : flow.results()) {
    if (flow.producer(id).op.as<Dropout>() != nullptr) program.include("philox.cuh");
  }
  for (const std::string& header : headers) program.include(header);
  define_functions(program, flow);
  return program;
}

/// An expression for whether the inputs `ids` are all among a launch's constants.
inline std::string are_constants(Program& program, const Dataflow& flow, const Values& ids) {
  std::uint64_t bits = 0;
  for (const ValueId id : ids) {
    const int index = flow.step().operand_index(id);
    if (index >= 63) return "false";
    bits |= std::uint64_t{1} << index;
  }
  return text("(~", program.add_scalar(Parameters::constants), " & ", bits, ") == 0");
}

/// What programs are made for.
struct Target {
  Gpu gpu;
  bool thorough = false;
  using Load = std::function<std::unique_ptr<Kernel>(const Program&)>;

  Load load;  ///< Threads may call it at once.

  /// The threads below which a kernel waits on latency and not on bandwidth.
  std::int64_t saturating_threads() const { return std::int64_t{gpu.multiprocessors} * saturating_residents; }
};

/// Collects a family's variants for one step, the best guess first. Source is generated only when one is built.
class Variants {
 public:
  /// `flow` is that of `step`, or of its expansion.
  Variants(const Step& step, std::shared_ptr<const Dataflow> flow, const Target& target)
      : flow_(std::move(flow)), target_(target), roofline_(roofline_microseconds(step)) {}
  Variants(const Step& step, const Target& target) : Variants(step, std::make_shared<const Dataflow>(step), target) {}

  const Dataflow& flow() const { return *flow_; }
  const Target& target() const { return target_; }

  /// It is expected to take `roofline_factor` times the roofline. Of variants with one label only the first is kept.
  void add(const std::string& label, double roofline_factor, std::function<Program(const Dataflow&)> generate) {
    add_built(label, roofline_factor, [generate = std::move(generate)](const Dataflow& flow, const Target::Load& load) {
      return load(generate(flow));
    });
  }

  /// The same for a variant that is more than one program.
  void add_built(const std::string& label, double roofline_factor,
                 std::function<std::unique_ptr<Kernel>(const Dataflow&, const Target::Load&)> build) {
    const auto has_label = [&](const Candidate& candidate) { return candidate.label == label; };
    if (!target_.thorough && !candidates_.empty()) return;
    if (std::any_of(candidates_.begin(), candidates_.end(), has_label)) return;
    candidates_.push_back(
        {label, roofline_factor * roofline_,
         [flow = flow_, load = target_.load, build = std::move(build)] { return build(*flow, load); }});
  }

  bool is_empty() const { return candidates_.empty(); }
  Offer offer() { return {std::move(candidates_), {}}; }

 private:
  std::shared_ptr<const Dataflow> flow_;
  const Target& target_;
  double roofline_;
  std::vector<Candidate> candidates_;
};

/// Whether fusing makes a large kernel redo so much work on broadcast values that arithmetic would bound it.
inline bool repeats_too_much(const Dataflow& flow, const Values& targets, const Dims& dims) {
  return element_count(dims) >= (1 << 20) && flow.repeated_cost(targets, dims) > 16;
}

}  // namespace weft::detail::jit
