// Describes a step as one GEMM, or says why it is none. It needs neither cuBLASLt nor a GPU.
#pragma once

#include <optional>
#include <string>

#include "weft/engines/cublaslt/arrange.hpp"
#include "weft/engines/cublaslt/epilogue.hpp"
#include "weft/engines/cublaslt/product.hpp"
#include "weft/engines/step.hpp"

namespace weft::detail::cublaslt {

/// Why cuBLASLt has no kernel that gives our answer in these types, or nothing if it has one.
inline std::string type_mismatch(const Ir& ir, const Product& product, const Epilogue& epilogue) {
  const DataType factor = ir[product.left.id].type;
  const DataType compute = ir.nodes.front().compute;
  const DataType result = ir[epilogue.result].type;
  const DataType other = ir[product.right.id].type;
  if (!multiplies_bytes(factor, other) && (!is_float(factor) || other != factor)) {
    return "it multiplies only floats of one type, or 8-bit factors";
  }
  if (factor == u8 || other == u8) return "it does not multiply u8";
  if (factor == f8_e5m2 && other == f8_e5m2) return "it does not multiply f8_e5m2 by f8_e5m2";
  if (compute != arithmetic_type(factor)) return text("it does not multiply ", factor, " in ", compute);
  const bool is_narrow_result = is_fp8(factor) ? is_half(result) : is_half(factor) && result == factor;
  if (!is_narrow_result && result != compute) return text("it does not write a product of ", factor, " as ", result);
  if (is_fp8(factor) && result == f32 && !epilogue.addends.empty()) return "it has no f32 bias for 8-bit floats";
  for (const ValueId id : epilogue.addends) {
    if (ir[id].type != result) return text(ir[id].name, " is ", ir[id].type, ", and it adds only ", result, " here");
  }
  // The accuracy of its tanh is not documented, and the hardware's has only 11 bits.
  if (epilogue.activation == Activation::gelu_approx_tanh && !is_half(result)) {
    return text("its GELU may be too coarse for ", result);
  }
  return {};
}

inline Translation translate(const Step& step) {
  const Ir& ir = step.ir;
  const std::optional<Product> product = product_of(ir, ir.nodes.front());
  if (!product) return no_gemm("it takes only a matmul, or a 1x1 conv_fprop without stride, padding or groups");
  if (product->depth == 0) return no_gemm("the inner size is 0");
  const Epilogue epilogue(ir);
  if (!epilogue.reason.empty()) return no_gemm(epilogue.reason);
  if (const std::string reason = type_mismatch(ir, *product, epilogue); !reason.empty()) return no_gemm(reason);
  return Arranger(step, *product, epilogue).arrange();
}

}  // namespace weft::detail::cublaslt
