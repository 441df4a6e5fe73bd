// Several layers on the same rows, or one with a shortcut or a norm: the programs for device/chain/chain.cuh.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/chain_choice.hpp"
#include "weft/engines/jit/families/gemm_interleaved.hpp"

namespace weft::detail::jit {

class ChainWriter {
 public:
  ChainWriter(const Dataflow& flow, const ChainForm& form, const ChainShape& shape)
      : flow_(flow), form_(form), shape_(shape), program_(start_program(flow, {"chain/chain.cuh"})) {}

  Program write(const Gpu& gpu) && {
    const SymInt one = 1;
    const SymInt columns = shape_.spreads_chunks() ? form_.layers.front().n() : 1;
    program_.define(problem_struct({}, one, form_.rows, columns, one));
    program_.define(config());
    std::vector<std::string> layers(ChainReader::most_layers, "Absent");
    for (int index = 0; index < std::ssize(form_.layers); ++index)
      layers[index + 1 - shape_.middle] = in_namespace(text("layer", index), [&] { return layer(index); });
    program_.shared_bytes = shape_.shared_bytes();
    program_.add_kernel({.name = "weft_chain",
                         .blocks = shape_.blocks(form_, gpu),
                         .threads = shape_.threads(),
                         .resident_threads = shape_.threads(),
                         .cluster = shape_.cluster * shape_.splits},
                        text("Chain<Problem, Config, ", joined(layers, ", "), ">::run"));
    return std::move(program_);
  }

 private:
  /// Returns the full name of the struct that `define` defines.
  template <class Define>
  std::string in_namespace(const std::string& name, const Define& define) {
    program_.source += text("\nnamespace ", name, " {");
    const std::string defined = define();
    program_.source += "\n}\n";
    return text(name, "::", defined);
  }

  static std::string type_list(const std::vector<std::string>& types) {
    return template_id("TypeList", joined(types, ", "));
  }

  Struct config() {
    Values weights;
    for (const ChainLayer& layer : form_.layers) {
      for (const ChainTerm& term : layer.terms) weights.push_back(flow_.producer(term.result).inputs[1]);
    }
    program_.include(is_half(form_.type) ? "chain/halves.cuh" : "chain/integers.cuh");
    return Struct("Config")
        .type("Arithmetic", is_half(form_.type) ? "HalfArithmetic" : "IntegerArithmetic")
        .constant("consumers", shape_.consumers)
        .constant("cluster", shape_.cluster)
        .constant("splits", shape_.splits)
        .constant("inbox_bytes", shape_.inbox_bytes())
        .function("bool has_constant_weights(const Arguments& at)",
                  text("return ", are_constants(program_, flow_, weights), ';'))
        .function("bool goes_backwards(const Arguments& at)",
                  text("return ", program_.add_scalar(Parameters::wave), " % 2 != 0;"))
        .constant("row_stages", shape_.row_stages)
        .constant("weight_stages", shape_.weight_stages)
        .constant("row_stage_bytes", shape_.row_stage_bytes)
        .constant("weight_stage_bytes", shape_.weight_stage_bytes)
        .constant("keeps_weights", shape_.keeps_weights)
        .constant("keeps_rows", shape_.keeps_rows)
        .constant("spreads_chunks", shape_.spreads_chunks())
        .constant("buffers", shape_.buffers)
        .constant("producer_registers", shape_.registers().first)
        .constant("consumer_registers", shape_.registers().second);
  }

  std::string layer(int index) {
    const ChainLayer& layer = form_.layers[index];
    std::string fed = "Absent";
    std::vector<std::string> terms;
    for (const ChainTerm& each : layer.terms) {
      const std::string name = in_namespace(text("term", each.result), [&] { return term(index, each); });
      (each.left ? terms.emplace_back() : fed) = name;
    }
    const int panel = shape_.panel(index);
    Struct definition("Layer");
    definition.extent("n", layer.n())
        .type("T", layer.result() != none ? flow_[layer.result()].type : form_.type)
        .constant("panel", panel)
        .constant("width", shape_.widths[index])
        .constant("chunks", shape_.chunks(form_, index))
        .constant("sets", layer.sets)
        .constant("lookahead", shape_.lookaheads[index])
        .type("Fed", fed)
        .type("Terms", type_list(terms))
        .type("Stream", layer.stream != none ? tma_loader("Streamed", layer.stream_map, true, panel, shape_.height(), 1)
                                             : "Absent")
        .type("Output", layer.staged != none ? output(layer, panel) : "Absent");
    definition.function("void prefetch(const Arguments& at)", prefetches(layer));
    add_functors(definition, layer);
    return program_.define(definition);
  }

  std::string prefetches(const ChainLayer& layer) const {
    constexpr std::int64_t most_bytes = 4096;
    std::string statements;
    for (const ValueId id : layer.vectors) {
      const std::int64_t size = std::min(flow_[id].elements(), most_bytes / element_bytes(flow_[id].type));
      statements += text("prefetch_vector(at.p", id, ", ", size, ");\n");
    }
    return statements;
  }

  std::string term(int layer, const ChainTerm& term) {
    const int depth = shape_.depth(layer, term);
    const int width = shape_.widths[layer];
    Struct definition("Term");
    if (term.left) {
      definition.type("Left", term.has_windows ? im2col_loader(term, depth)
                                               : tma_loader("Rows", *term.left, true, depth, shape_.height(), 1));
    }
    constexpr int run = 16;  // a word for each of a row's four threads
    const std::string right = is_half(form_.type)
                                  ? tma_loader("Weight", term.right, term.right_in_k, depth, width, shape_.cluster)
                                  : interleaving_loader(program_, flow_, term.right,
                                                        {run, width, shape_.cluster, shape_.line_bytes(layer, term)});
    definition.type("A", flow_[flow_.producer(term.result).inputs[0]].type)
        .type("Right", right)
        .constant("depth", depth)
        .constant("set", term.set)
        .constant("steps", shape_.steps(layer, term))
        .constant("bundle", shape_.bundle(layer, term));
    return program_.define(definition);
  }

  /// `map` with boxes of `lines` swizzled lines, of `depth` elements each.
  static TensorMap boxed(TensorMap map, int depth, int lines) {
    map.swizzle_bytes = depth * map.element_bytes;
    map.axes[0].box = depth;
    map.axes[1].box = lines;
    return map;
  }

  std::string tma_loader(const std::string& name, const TensorMap& map, bool in_k, int depth, int size, int sharers) {
    Struct factor(name);
    factor.constant("in_k", in_k).constant("sets", 1).constant("size", size);
    factor.constant("sharers", sharers).constant("sharer_stride", 1);
    define_maps(factor, program_, flow_, boxed(map, depth, (in_k ? size : depth) / sharers),
                {flow_.step().operands[map.operand]});
    return template_id("TmaLoader", program_.define(factor));
  }

  std::string im2col_loader(const ChainTerm& term, int depth) {
    const Node& node = flow_.producer(term.result);
    const Dims& weight = flow_[node.inputs[1]].dims;
    const Dims& result = flow_[term.result].dims;
    TensorMap map = boxed(*term.left, depth, 1);
    map.im2col_pixels = shape_.height();
    program_.include("gemm/image_loaders.cuh");
    const std::string window = define_window(program_, flow_.symbols(), node.op.as<Convolution>()->window,
                                             spatial_dims(weight), flow_[node.inputs[0]].dims, result);
    Struct image("Image");
    image.type("Window", window)
        .constant("channels", term.channels)
        .constant("size", shape_.height())
        .member(grid_function("pixels", pixel_sizes(flow_.symbols(), result)))
        .function("const TensorMap& map(const Arguments& at)", text("return ", program_.add_tensor_map(map), ';'));
    return template_id("Im2colLoader", program_.define(image));
  }

  std::string output(const ChainLayer& layer, int panel) {
    return program_.define(
        Struct("Staged")
            .type("T", flow_[layer.staged].type)
            .constant("buffers", shape_.buffers)
            .constant("is_batched", false)
            .constant("has_rows_beyond", !form_.rows.is_constant())  // the sizes may be live
            .function("const TensorMap& map(const Arguments& at)",
                      text("return ", program_.add_tensor_map(boxed(layer.staged_map, panel, 16)), ';'))
            .function("T* address(const Arguments& at, Index batch, Index m, Index n)",
                      text("return &", element_of(flow_, layer.staged, layer.space), ';')));
  }

  /// The kernel itself rounds floats to 8-bit integers, four at a time.
  Functor::Result unrounded(ValueId id) const {
    if (flow_.is_nearest_byte(id) && mode_of(flow_.producer(id)) == PointwiseMode::round)
      return {flow_.producer(id).inputs[0], f32};
    return {id, flow_.register_type(id)};
  }

  /// Of the terms that share a set, the first stands for their sum. The others are -0, whose addition takes no work.
  void add_functors(Struct& definition, const ChainLayer& layer) {
    Functor functor{.space = layer.space, .indices = {"batch", "m", "n"}};
    std::vector<std::string> given;
    const auto give = [&](ValueId id, const std::string& lanes) {
      functor.given.push_back(id);
      given.push_back(lanes);
    };
    int sets = 0;
    for (const ChainTerm& term : layer.terms)
      give(term.result, term.set == sets ? text("sums[", sets++, ']') : "Lanes<f32, 1>{-0.0f}");
    if (layer.stream != none)
      give(layer.stream, text("Packed<", type_name(flow_[layer.stream].type), ", ", layer.space.width, ", 4>{{word}}"));

    std::vector<std::string> passes;
    for (const ValueId id : layer.totals)
      give(id, text("Lanes<f32, 1>{totals[", passes.size(), "]}")), passes.emplace_back();
    for (std::size_t pass = 0; pass < passes.size(); ++pass) {
      const Node& node = flow_.producer(layer.totals[pass]);
      functor.returned = {{node.inputs[0], f32}};
      const bool is_mean = node.op.as<Reduce>()->mode == ReductionMode::mean;
      const std::string summand = program_.define(functor_struct(text("Summand", pass), flow_, functor));
      passes[pass] = program_.define(
          Struct(text("Pass", pass)).type("Summand", summand).constant("divisor", is_mean ? layer.n() : 1));
    }

    functor.stored = without(layer.outputs, {layer.staged});
    functor.returned.clear();
    if (layer.result() != none) functor.returned = {unrounded(layer.result())};
    definition.type("Passes", type_list(passes))
        .type("Pointwise", program_.define(functor_struct("Result", flow_, functor)))
        .function(text("auto given(const Lanes<Config::Arithmetic::Sum, ", layer.space.width,
                       ">* sums, u32 word, const f32* totals)"),
                  text("return tuple_of(", joined(given, ", "), ");"));
  }

  const Dataflow& flow_;
  const ChainForm& form_;
  const ChainShape& shape_;
  Program program_;
};

inline Offer offer_chain(const Step& step, const Target& target) {
  constexpr std::size_t most_choices = 6;
  if (target.gpu.architecture != 90) return decline("only Hopper runs a chain of layers in one kernel");
  Variants variants(step, std::make_shared<const Dataflow>(expanded(step)), target);
  ChainReader reader(variants.flow());
  const std::optional<ChainForm> form = reader.read();
  if (!form) return decline(reader.refusal());
  const Work work = work_of(step);
  std::vector<ChainChoice> choices = chain_choices(*form, work.bytes, target.gpu);
  if (choices.empty()) return decline("its rows are too wide for the registers");
  if (choices.size() > most_choices) choices.erase(choices.begin() + most_choices, choices.end());
  // What is done in about the time of its layers' launches is no last resort, however little work it has.
  const double brief = 2 * kernel_microseconds * static_cast<double>(form->layers.size() + 1);
  for (const ChainChoice& choice : choices) {
    const double factor = choice.microseconds / work.microseconds;
    if (factor >= last_resort && choice.microseconds > brief) break;
    variants.add(choice.shape.label(), std::min(factor, 0.99 * last_resort),
                 [form = *form, shape = choice.shape, gpu = target.gpu](const Dataflow& flow) {
                   return ChainWriter(flow, form, shape).write(gpu);
                 });
  }
  return variants.is_empty() ? decline("its few rows would leave the GPU idle") : variants.offer();
}

}  // namespace weft::detail::jit
