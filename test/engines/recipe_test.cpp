// Saved plans hold the engines' recipes as bare bytes, so a change to their layout needs a new version of that format.
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <string_view>
#include <type_traits>

#include "weft/engines/cublaslt/kernel.hpp"
#include "weft/engines/cudnn/kernel.hpp"
#include "weft/engines/cudnn/recurrent.hpp"
#include "weft/engines/jit/engine.hpp"

namespace weft::test {
namespace {

/// The fields of `T` in their order, with the bytes of each number.
template <class T>
std::string layout_of() {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    return detail::text(sizeof(T));
  } else if constexpr (requires { typename T::value_type; }) {
    return detail::text('[', layout_of<typename T::value_type>(), ']');
  } else {
    std::string listed;
    const T value{};
    T::fields(value, [&]<class Field>(std::string_view name, const Field& /*field*/) {
      listed += detail::text(listed.empty() ? "" : " ", name, ':', layout_of<Field>());
    });
    return detail::text('{', listed, '}');
  }
}

TEST_CASE("recipes have the layout that saved plans hold") {
  CHECK(layout_of<detail::jit::Binary>() ==
        "{code:[1] stages:[{name:[1] blocks:{constant:8} threads:4 resident_threads:4 is_cooperative:1 cluster:4}] "
        "workspace_bytes:{constant:8} shared_bytes:4 parameters:{tensor_maps:[{operand:4 element_bytes:4 "
        "axes:[{size:{constant:8} stride:{constant:8} "
        "box:4 lower:4 upper:4 step:4}] swizzle_bytes:4 im2col_pixels:4}] scalars:[8]}}");
  CHECK(layout_of<detail::cudnn::PlanRecipe>() ==
        "{plan:[1] bindings:{uids:[8] tensors:[{source:4 position:8 scalar_bits:4}] scratch_bytes:8 zero_bytes:8}}");
  CHECK(layout_of<detail::cudnn::RnnRecipe>() ==
        "{op:{cell:4 direction:4 layers:4 hidden:8 has_biases:1} algorithm:4 type:4 math:4 steps:4 batch:4 features:4 "
        "inputs:[4] outputs:[4] weight_bytes:8 scratch_bytes:8 own_bytes:8}");
  CHECK(layout_of<detail::cublaslt::Recipe>() ==
        "{gemm:{m:8 n:8 k:8 batch:8 a_type:1 b_type:1 result_type:1 alpha:8 a:{operand:4 transposed:1 leading_dim:8 "
        "batch_stride:8 alignment:4} b:{operand:4 transposed:1 leading_dim:8 batch_stride:8 alignment:4} c:[{operand:4 "
        "transposed:1 leading_dim:8 batch_stride:8 alignment:4}] d:{operand:4 transposed:1 leading_dim:8 "
        "batch_stride:8 alignment:4} bias:4 activation:4 scales:[4] allows_tf32:1} algorithm:{config:8 config:8 "
        "config:8 config:8 config:8 config:8 config:8 config:8 workspace_bytes:8}}");
}

}  // namespace
}  // namespace weft::test
