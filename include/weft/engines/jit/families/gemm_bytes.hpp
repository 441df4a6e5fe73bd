// The parts of the tensor-core kernel for 8-bit factors, their scales, and 8-bit results.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engines/jit/codegen/functor.hpp"
#include "weft/engines/jit/families/gemm_shape.hpp"
#include "weft/engines/jit/families/quantizer.hpp"

namespace weft::detail::jit {

class ByteGemmParts {
 public:
  ByteGemmParts(Program& program, const Dataflow& flow, const GemmForm& form, const GemmShape& shape)
      : program_(program),
        flow_(flow),
        form_(form),
        shape_(shape),
        node_(flow.step().ir.nodes.front()),
        scaled_(node_.op.as<ScaledMatmul>()) {}

  /// Returns the last two arguments of `Gemm`: `epilogue` behind any scales, and the product.
  std::string around(std::string epilogue) {
    std::string scales = "NoScales";
    if (scaled_ != nullptr) {
      const std::string both =
          text(define_terms("LeftTerms", form_.left), ", ", define_terms("RightTerms", form_.right));
      if (form_.has_stage_scales()) {
        program_.include("gemm/stage_scales.cuh");
        scales = template_id("StageScales", "Problem", "Config", both, scale_grain(shape_, form_));
      }
      if (!form_.left.is_scaled_in_k || !form_.right.is_scaled_in_k) {
        program_.include("gemm/scaled_epilogue.cuh");
        epilogue = template_id("ScaledEpilogue", "Problem", "Config", both, epilogue);
      }
    }
    program_.include("gemm/bytes.cuh");
    const std::string types = text(type_name(form_.type), ", ", type_name(flow_[form_.right.tensors.front()].type));
    return text(epilogue, ", ",
                form_.promotes() ? template_id("PromotingProduct", "Config", types, shape_.chunk, scales)
                                 : template_id("IntegerProduct", "Config", types));
  }

 private:
  /// See device/gemm/scaled_epilogue.cuh.
  std::string define_terms(const std::string& name, const GemmFactor& factor) {
    const bool is_left = &factor == &form_.left;
    Struct terms(name);
    const auto add = [&](DataType type, std::string_view function, ScaledMatmul::Part part, int otherwise) {
      const auto of_factor = [&](int index) {
        const ValueId id = scaled_->part(node_, index, part);
        return id == none ? text(otherwise) : cast(type, flow_[id].literal ? flow_.literal(id) : element(id, factor));
      };
      std::string value = of_factor(is_left ? 0 : 1);
      if (!is_left && form_.sets > 1) value = text("set == 0 ? ", value, " : ", of_factor(2));
      const std::string blocks = part == ScaledMatmul::totals ? ""
                                 : is_left                    ? text("k /= ", scaled_->left_k, ";\n")
                                           : text("k /= ", scaled_->right_k, ", n /= ", scaled_->right_n, ";\n");
      terms.function(
          text(type, ' ', function, "(const Arguments& at, int set, Index batch, Index ", factor.index, ", Index k)"),
          text(blocks, "return ", value, ';'));
    };
    add(f32, "scale", ScaledMatmul::scale, 1);
    add(i32, "zero_point", ScaledMatmul::zero_point, 0);
    add(i32, "total", ScaledMatmul::totals, 0);
    terms.constant("varies_in_k", factor.is_scaled_in_k);
    if (is_left) terms.function("i64 source(const Arguments& at, Index m)", source_row(flow_, factor));
    return program_.define(terms);
  }

  /// Where an index has one stride other than 1, that is an argument. Matmuls of other sizes then share the code.
  std::string element(ValueId id, const GemmFactor& factor) {
    const Dims strides = factor.space.strides(flow_[id]);
    std::vector<std::string> terms;
    for (const Group& group : factor.space.groups) {
      const LoopNest loops = coalesce(factor.space.dims, {strides}, group.axes);
      const std::int64_t stride = loops.sizes.size() == 1 ? loops.strides[0][0] : 0;
      terms.push_back(stride > 1 && !flow_.symbols().is_ranged(stride)
                          ? text(group.index, " * Index(", program_.add_scalar(stride), ')')
                          : Space{factor.space.dims, {group}}.offset(flow_.symbols(), strides));
    }
    return text("at.p", id, '[', joined(terms, " + "), ']');
  }

  Program& program_;
  const Dataflow& flow_;
  const GemmForm& form_;
  const GemmShape& shape_;
  const Node& node_;
  const ScaledMatmul* scaled_;
};

/// Has `functor` return what becomes `form.bytes`, and returns the store for it.
inline std::string byte_store(Program& program, const Dataflow& flow, const GemmForm& form, Functor& functor) {
  const bool quantizes = flow.quantizer() != nullptr;
  functor.returned = {{quantizes ? flow.quantized() : form.bytes, quantizes ? f32 : flow.register_type(form.bytes)}};
  program.include("gemm/byte_store.cuh");
  return template_id(quantizes ? "QuantizingStore" : "ByteStore", "Problem", "Config",
                     program.define(byte_output_struct(flow, form.bytes, form.product.result, {"batch", "m", "n"})));
}

}  // namespace weft::detail::jit
