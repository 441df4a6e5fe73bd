// One input in its stored type, as a struct through which a kernel template reads it.
//
//   using T;       using Vector;       static constexpr int width;
//   static const T* address(at, point);
//   static Vector load(at, point, lanes);
//
// `point` and `lanes` are as for a functor. The lanes that do not exist are zero.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/struct.hpp"

namespace weft::detail::jit {

/// `indices` names the coordinates of `point`.
inline Struct operand_struct(const std::string& name, const Dataflow& flow, ValueId id, const Space& space,
                             const std::vector<std::string>& indices, Caching caching = Caching::normal) {
  const std::string parameters = text("const Arguments& at, const Point<Index, ", indices.size(), ">& point");
  std::string locate;
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    locate += text("const Index ", indices[axis], " = point[", axis, "];\n");
  }
  const Body body(flow, space, caching);
  return Struct(name)
      .type("T", flow[id].type)
      .type("Vector", body.vector_type(id))
      .constant("width", space.width)
      .function(text("const T* address(", parameters, ')'),
                text(locate, "return at.p", id, " + (", space.offset(flow.symbols(), space.strides(flow[id])), ");"))
      .function(text("Vector load(", parameters, ", int lanes)"),
                text(locate, "Vector vector = {};\n", body.load(id, "vector"), "return vector;"));
}

}  // namespace weft::detail::jit
