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
  if (!is_wide_float(factor) || ir[product.right.id].type != factor) return "it multiplies only floats of one type";
  if (compute != arithmetic_type(factor)) return text("it does not multiply ", factor, " in ", compute);
  if (result != factor && result != compute) return text("it does not write a product of ", factor, " as ", result);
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
