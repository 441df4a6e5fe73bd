// Matmuls on tensor cores, with their pointwise epilogues: the programs for device/gemm/gemm.cuh.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/parallel.hpp"
#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/convolution_parts.hpp"
#include "weft/engines/jit/families/gemm_bytes.hpp"
#include "weft/engines/jit/families/gemm_interleaved.hpp"
#include "weft/engines/jit/families/gemm_ladder.hpp"
#include "weft/engines/jit/families/gemm_parts.hpp"
#include "weft/engines/jit/families/matvec.hpp"
#include "weft/engines/jit/families/packed_form.hpp"

namespace weft::detail::jit {

class GemmWriter {
 public:
  GemmWriter(const Dataflow& flow, const GemmForm& form, const GemmShape& shape)
      : flow_(flow), form_(form), shape_(shape), program_(start_program(flow, {"gemm/gemm.cuh"})) {}

  Program write(const Gpu& gpu) && {
    const auto& [batches, m, n, k, grouping] = form_.extents;
    const Extent sizes[] = {extent(m), shape_.is_transposed() ? n : extent(n), shape_.is_transposed() ? k : extent(k)};
    const std::string left = loader("Left", form_.left, 1, shape_.height, shape_.cluster_n, shape_.cluster_m);
    const std::string parts = shape_.is_transposed() ? transposed_parts(left) : plain_parts(left);
    program_.define(problem_struct(form_.product, batches, sizes[0], sizes[1], sizes[2]));
    program_.define(config());
    program_.shared_bytes = shape_.shared_bytes();
    program_.parameters.needs_exact_maps = form_.is_hopper && !(n.is_constant() && k.is_constant());
    program_.add_kernel({.name = "weft_gemm",
                         .blocks = shape_.blocks(form_, gpu),
                         .threads = shape_.threads(),
                         .resident_threads = shape_.residents * shape_.threads(),
                         .cluster = shape_.cluster()},
                        text("Gemm<Problem, Config, ", parts, ">::run"));
    return std::move(program_);
  }

 private:
  /// Both return the kernel's arguments from the loader `left` on.
  std::string plain_parts(const std::string& left) {
    const std::string right = shape_.interleaves        ? interleaved_weights()
                              : form_.right.is_reversed ? filter_loader(program_, flow_, form_, shape_)
                                                        : loader("Right", form_.right, form_.sets,
                                                                 shape_.width / form_.sets, shape_.cluster_m, 1);
    const std::string last = shape_.interleaves ? vector_epilogue(program_, flow_, form_, shape_)
                             : form_.product.grouping == ImplicitGemm::depths ? phase_epilogue(program_, flow_, form_)
                                                                              : epilogue();
    if (const int groups = form_.joined_groups; groups > 1) {
      program_.include("gemm/diagonal.cuh");
      return text(left, ", DiagonalLoader<", groups, ", ", right, ">, ", last, ", DiagonalProduct<Config, ", groups,
                  '>');
    }
    return text(left, ", ", right, ", ",
                is_quantized(form_.type) ? ByteGemmParts(program_, flow_, form_, shape_).around(last) : last);
  }

  std::string interleaved_weights() {
    return interleaving_loader(program_, flow_, form_.right.map.value(),
                               {shape_.panel, shape_.width, shape_.cluster_m, form_.line_bytes});
  }

  std::string transposed_parts(const std::string& left) {
    const std::string right = packed_loader(program_, flow_, form_, shape_);
    return text("DeepLoader<Config, ", left, ">, ", right, ", ", epilogue(),
                ", PackedProduct<Arguments, Problem, Config, Weight>");
  }

  /// Where tensor maps hold the strides, a size is an argument. Matmuls of other sizes then share the machine code.
  Extent extent(const SymInt& size) {
    const bool may_share = form_.has_maps() && !form_.left.has_windows && !shape_.interleaves;
    if (!size.is_constant() || !may_share || form_.product.grouping != ImplicitGemm::ungrouped) return size;
    return {std::numeric_limits<std::int32_t>::max(), program_.add_scalar(size.most())};
  }

  Struct config() {
    const std::string are_constant = form_.has_maps() ? are_constants(program_, flow_, form_.right.tensors) : "false";
    return Struct("Config")
        .type("T", flow_[form_.left.tensors.front()].type)
        .constant("height", shape_.height)
        .constant("width", shape_.width)
        .constant("depth", shape_.depth)
        .function("bool has_constant_weights(const Arguments& at)", text("return ", are_constant, ';'))
        .constant("line_bytes", shape_.line_bytes)
        .constant("packed_bits", shape_.packed_bits)
        .constant("commit_depth", shape_.commit_depth)
        .constant("sets", form_.sets)
        .constant("consumers", shape_.consumers)
        .constant("slabs", shape_.slabs())
        .constant("ping_pong", shape_.ping_pong)
        .constant("cluster_m", shape_.cluster_m)
        .constant("cluster_n", shape_.cluster_n)
        .constant("splits", shape_.splits)
        .constant("has_inbox", shape_.has_inbox)
        .constant("band", std::max(shape_.band / shape_.cluster_m, 1))
        .constant("stages", shape_.stages)
        .constant("uses_wgmma", form_.is_hopper)
        .constant("lag", shape_.lag)
        .constant("panel", shape_.panel)
        .constant("has_whole_panels", !shape_.is_transposed() && form_.product.n % shape_.panel == 0)
        .constant("lookahead", shape_.lookahead)
        .constant("column_lookahead", shape_.column_lookahead)
        .function("void prefetch_output_map(const Arguments& at)",
                  output_map_.empty() ? "" : text("if (elect_one()) prefetch_tensor_map(&", output_map_, ");"))
        .constant("producer_registers", shape_.registers(form_).first)
        .constant("consumer_registers", shape_.registers(form_).second);
  }

  /// Defines the factor, and returns its loader.
  std::string loader(const std::string& name, const GemmFactor& factor, int sets, int size, int sharers,
                     int sharer_stride) {
    if (factor.has_windows) return image_loader(program_, flow_, form_, size);
    Struct definition(name);
    definition.constant("in_k", factor.in_k).constant("sets", sets).constant("size", size);
    if (!factor.map) {
      const Value& first = flow_[factor.tensors.front()];
      definition.type("T", first.type)
          .function("const T* tensor(const Arguments& at, Index batch, int set)", choose_tensor(factor.tensors, sets))
          .function(text("Index offset(const Arguments& at, Index batch, Index ", factor.index, ", Index k)"),
                    text("return ", factor.space.offset(flow_.symbols(), factor.space.strides(first)), ';'))
          .function("i64 source(const Arguments& at, Index m)", source_row(flow_, factor));
      return text("AsyncLoader<", program_.define(definition), '>');
    }

    TensorMap map = *factor.map;
    map.swizzle_bytes = form_.line_bytes;
    map.axes[0].box = form_.line();
    map.axes[1].box = (factor.in_k ? size : gemm_depth) / sharers;
    define_maps(definition, program_, flow_, map, factor.tensors);
    definition.constant("sharers", sharers).constant("sharer_stride", sharer_stride);
    return text("TmaLoader<", program_.define(definition), '>');
  }

  static std::string choose_tensor(const Values& tensors, int sets) {
    const std::int64_t each = std::ssize(tensors) / sets;
    std::string cases;
    for (std::size_t index = 1; index < tensors.size(); ++index) {
      cases += text("  case ", index, ": return at.p", tensors[index], ";\n");
    }
    return text("switch (", each > 1 ? text("set * ", each, " + batch") : "set", ") {\n", cases,
                "  default: return at.p", tensors.front(), ";\n}");
  }

  void add_address(Struct& output, ValueId id) const {
    output.function("T* address(const Arguments& at, Index batch, Index m, Index n)",
                    text("return &", element_of(flow_, id, form_.product.result), ';'));
  }

  /// Defines the functor and the staged output, and returns the epilogue.
  std::string epilogue() {
    const Space& result = form_.product.result;
    Functor functor{.space = {result.dims, result.groups, 2},
                    .given = flow_.producer(flow_.anchors().front()).outputs,
                    .stored = without(flow_.outputs(), {form_.staged, form_.squares, form_.bytes, form_.realigned}),
                    .indices = {"batch", "m", "n"}};
    std::string store = "DirectStore";
    if (const ValueId id = form_.staged; id != none) {
      functor.returned = {{id, flow_.register_type(id)}};
      TensorMap map = form_.staged_map;
      map.swizzle_bytes = 2 * shape_.panel;
      map.axes[0].box = shape_.panel;
      map.axes[1].box = 16;
      output_map_ = program_.add_tensor_map(map);
      Struct output("Output");
      output.type("T", flow_[id].type)
          .constant("buffers", shape_.buffers)
          .constant("is_batched", map.axes[2].size.most() > 1)
          .function("const TensorMap& map(const Arguments& at)", text("return ", output_map_, ';'));
      // The next group or tile follows, or the sizes may be live.
      const bool has_rows_beyond = form_.product.grouping == ImplicitGemm::groups_m || !form_.extents.m.is_constant() ||
                                   (shape_.height % 64 != 0 && form_.product.m > shape_.height);
      output.constant("has_rows_beyond", has_rows_beyond);
      if (has_rows_beyond) add_address(output, id);
      program_.define(output);
      store = with_caches(program_, flow_, functor, "TmaStore<Problem, Config, Output>");
    }
    if (const ValueId id = form_.realigned; id != none) {
      functor.returned = {{id, flow_.register_type(id)}};
      program_.include("gemm/realigning_store.cuh");
      Struct output("Output");
      add_address(output.type("T", flow_[id].type), id);
      store = template_id("RealigningStore", "Problem", "Config", program_.define(output));
    }
    if (form_.bytes != none) store = byte_store(program_, flow_, form_, functor);
    if (shape_.is_transposed()) store += ", TransposedFragments<Config>";
    if (form_.squares != none) store = with_row_squares(program_, flow_, form_, store);
    const std::string pointwise = template_id("PointwiseEpilogue", "Problem", "Config",
                                              program_.define(functor_struct("Pointwise", flow_, functor)), store);
    return form_.head != 0 ? with_rotary(program_, flow_, form_, pointwise) : pointwise;
  }

  const Dataflow& flow_;
  const GemmForm& form_;
  const GemmShape& shape_;
  Program program_;
  std::string output_map_;
};

/// The matvec for a ranged step as it is at these sizes. It has no kernel unless they leave one row or two.
inline Alternatives::Member matvec_member(const Dataflow& ranged, const Dims& sizes, const Target& target) {
  const Dataflow flow(ranged.step().at_sizes(sizes));
  const Values anchors = flow.anchors();
  const bool is_one_product = !anchors.empty() && flow[anchors.front()].producer == flow[anchors.back()].producer;
  const std::optional<Matvec> matvec = is_one_product && flow.quantizer() == nullptr ? matvec_of(flow) : std::nullopt;
  if (!matvec || matvec->m > 2) return {};
  const MatvecShape shape = MatvecShapes(*matvec, target).all().front();
  const auto cost = [sizes, symbols = ranged.symbols(),
                     numbers = ranged_numbers(ranged.step().ir)](SymbolValues values) {
    const auto agrees = [&](std::int64_t number) { return symbols(number, values) == symbols(number, sizes); };
    return std::ranges::all_of(numbers, agrees) ? 0 : std::numeric_limits<double>::infinity();
  };
  return {target.load(matvec_program(flow, *matvec, shape, target.gpu.multiprocessors)), cost, sizes};
}

/// A kernel for each shape that a ranged matmul needs.
inline std::unique_ptr<Kernel> ranged_gemm(const Dataflow& flow, const GemmForm& form, const Gpu& gpu,
                                           const Target::Load& load) {
  const std::vector<GemmRung> rungs = covering_shapes(form, flow.symbols(), gpu);
  if (rungs.empty()) fail(ErrorCode::unsupported, "no tile shape serves all sizes");
  std::vector<Dims> smallest = ladder_of(flow.symbols(), {form.product.m}, 1);
  smallest.resize(std::min<std::size_t>(smallest.size(), 2));
  std::vector<Alternatives::Member> members(rungs.size() + smallest.size());
  parallel_for(std::ssize(members), [&](std::size_t index) {
    if (index >= rungs.size()) {
      members[index] = matvec_member(flow, smallest[index - rungs.size()], {gpu, false, load});
    } else {
      const auto& [shape, sizes] = rungs[index];
      members[index] = {load(GemmWriter(flow, form, shape).write(gpu)), GemmCost(shape, form, gpu), sizes};
    }
  });
  std::erase_if(members, [](const Alternatives::Member& member) { return member.kernel == nullptr; });
  return std::make_unique<Alternatives>(std::move(members));
}

/// Adds the variants of the kernel for `node`, and returns whether there are any.
inline bool add_gemm_variants(Variants& variants, const Node& node) {
  const Gpu& gpu = variants.target().gpu;
  const std::optional<GemmForm> form = gemm_form(variants.flow(), node, gpu);
  if (!form) return false;
  if (is_half(form->type) && !is_grouped(node.op) && std::min(form->product.m, form->product.n) < 8) return false;
  const bool is_ranged = variants.flow().step().is_ranged();
  std::vector<GemmChoice> choices = gemm_choices(*form, gpu, variants.target().thorough || is_ranged);
  if (!is_ranged && variants.flow().caches().empty()) add_short_choices(choices, *form, gpu);
  if (is_ranged && !choices.empty()) {
    variants.add_built("tensor cores, tiles by size", choices.front().roofline_factor,
                       [form = *form, gpu](const Dataflow& flow, const Target::Load& load) {
                         return ranged_gemm(flow, form, gpu, load);
                       });
    return true;
  }
  for (const GemmChoice& choice : choices) {
    variants.add(choice.shape.label(), choice.roofline_factor,
                 [form = *form, shape = choice.shape, gpu](const Dataflow& flow) {
                   return GemmWriter(flow, form, shape).write(gpu);
                 });
  }
  return !choices.empty();
}

/// The residual is an ordinary epilogue, so the kernel is written from the op's expansion.
inline Offer offer_residual_matmul(const Step& step, const Target& target) {
  if (step.ir.node_count() > 1) return decline("it has an epilogue of its own");
  Step simple = step;
  expand(simple.ir, [](const Node&) { return true; });
  Variants variants(step, std::make_shared<const Dataflow>(std::move(simple)), target);
  const bool is_served = add_gemm_variants(variants, variants.flow().step().ir.nodes.front());
  return is_served ? variants.offer() : decline("only aligned 16-bit factors on Hopper run in this form");
}

}  // namespace weft::detail::jit
