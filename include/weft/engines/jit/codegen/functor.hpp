// A step's pointwise work on one vector, as a struct that a kernel template calls.
//
//   static constexpr int width;
//   struct Inputs;
//   static Inputs load(at, point, lanes);
//   static Tuple<Lanes<T, width>...> apply(at, point, lanes, inputs, given = Tuple<>());
//
// `point` holds the indices of the vector's first lane, and `lanes` says how many of its elements exist; at 0 no memory
// is touched. The two calls are apart so that a kernel can have the loads of many vectors in flight, and can keep them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "weft/engines/jit/codegen/body.hpp"
#include "weft/engines/jit/codegen/struct.hpp"

namespace weft::detail::jit {

struct Functor {
  struct Result {
    ValueId id;
    DataType type;
  };

  Space space;
  /// What the kernel computes or fetches itself. It passes a tuple of their `Lanes`, of `width` or of 1 for all lanes.
  Values given = {};
  Values stored = {};                 ///< The outputs that `apply` writes to memory.
  std::vector<Result> returned = {};  ///< The values that it hands to the kernel.
  /// The inputs that `load` reads: by default all. `apply` reads the others where it uses them. It accepts the `Inputs`
  /// of any functor that holds at least these, so passes over one row can share them.
  std::optional<Values> held = {};
  Caching caching = Caching::normal;
  /// The names of the coordinates of `point`: by default the indices of the space.
  std::vector<std::string> indices = {};
  /// Statements that `apply` runs first. They may define `shift` and lower `lanes`.
  std::string placement = {};
};

/// Statements that give the coordinates of `point` these names.
inline std::string name_coordinates(const std::vector<std::string>& indices) {
  std::string statements;
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    statements += text("const Index ", indices[axis], " = point[", axis, "];\n");
  }
  return statements;
}

inline Struct functor_struct(const std::string& name, const Dataflow& flow, Functor functor) {
  if (functor.indices.empty()) functor.indices = functor.space.indices();
  const std::string parameters =
      text("const Arguments& at, const Point<Index, ", functor.indices.size(), ">& point, int lanes");
  const std::string locate = name_coordinates(functor.indices);

  Body body(flow, functor.space, functor.caching);
  Values returned;
  std::vector<std::string> results;
  std::string before = locate + functor.placement;
  std::string per_lane;
  for (std::size_t index = 0; index < functor.given.size(); ++index) {
    before += text("const auto& r", functor.given[index], " = get<", index, ">(given);\n");
    if (flow[functor.given[index]].is_input()) body.provide(functor.given[index], text('r', functor.given[index]));
  }
  for (const auto& [id, type] : functor.returned) {
    returned.push_back(id);
    results.push_back(text("result", results.size()));
    before += text("Lanes<", type_name(type), ", width> ", results.back(), ";\n");
    per_lane += text(results.back(), "[i] = ", body.read(id, type), ";\n");
  }

  // The streams are needed first, so in order they load last.
  const Values held =
      functor.held.value_or(without(flow.inputs(concatenated(functor.stored, returned)), functor.given));
  const Values streams = flow.streams(held, functor.space.dims);
  std::string vectors;
  std::string loads;
  for (const ValueId id : concatenated(without(held, streams), streams)) {
    vectors += text(body.vector_type(id), " in", id, "; ");
    loads += body.load(id, text("inputs.in", id));
    body.provide(id, text("inputs.in", id));
  }

  Struct written(name);
  return written.constant("width", functor.space.width)
      .member(text("struct Inputs { ", vectors, "};"))
      .function(text("Inputs load(", parameters, ')'),
                held.empty() ? "return {};" : text(locate, "Inputs inputs = {};\n", loads, "return inputs;"))
      .member("template <class Held, class Given = Tuple<>>")
      .function(text("auto apply(", parameters, ", const Held& inputs, const Given& given = {})"),
                text(before, body.evaluate(functor.stored, returned, per_lane), "return tuple_of(",
                     joined(results, ", "), ");"));
}

/// A functor that is given `results` and stores those that the step wants. It has no `Inputs` to load.
inline Struct store_struct(const std::string& name, const Dataflow& flow, const Space& space, const Values& results) {
  Values wanted = results;
  std::erase_if(wanted, [&](ValueId id) { return !contains(flow.outputs(), id); });
  return functor_struct(name, flow, {.space = space, .given = results, .stored = wanted});
}

}  // namespace weft::detail::jit
