#include "support/ranged.hpp"

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include "weft/graph/probes.hpp"
#include "weft/graph/specialize.hpp"

namespace weft::test {
namespace {

/// Describes `source` again in `g`, with `range` wherever an input or a reshape has a multiple of `size`.
void redescribe(TestGraph& g, const TestGraph& source, std::int64_t size, const Dim& range) {
  using namespace detail;
  const SourceLocation here = SourceLocation::current();
  GraphState& state = *Access::state(g);
  const auto follow = [&](const Dims& dims, bool takes_multiples) {
    std::vector<Dim> shape(dims.begin(), dims.end());
    takes_multiples = takes_multiples && std::count(dims.begin(), dims.end(), size) == 0;
    for (Dim& dim : shape) {
      if (dim.size() == size || (dim.size() > 0 && dim.size() % size == 0 && std::exchange(takes_multiples, false)))
        dim = range * (dim.size() / size);
    }
    return Shape(shape);
  };
  const Ir& ir = source.ir();
  for (ValueId id = 0; id < ir.value_count(); ++id) {
    const Value& value = ir[id];
    if (value.literal) {
      state.add_literal(*value.literal);
    } else if (value.is_input()) {
      const Hint hint = source.hint(source.find(value.name));
      const Shape shape = hint.is_constant ? Shape(value.dims) : follow(value.dims, false);
      state.add_input({.name = value.name, .type = value.type, .order = value.order, .alignment = value.alignment},
                      shape, shape.is_ranged() ? Dims{} : value.strides, here);
      g.set_hint(g.find(value.name), hint);
    } else {
      const Node& node = ir.nodes[value.producer];
      if (id == node.outputs.front()) {
        const bool follows = node.op.as<Reshape>() != nullptr && state.is_ranged(node.inputs[0]);
        const Shape sizes = follows ? follow(value.dims, true) : Shape{};
        state.add_node(follows ? Op(Reshape{sizes.dims()}) : node.op, node.inputs, "", node.compute == f64 ? f64 : f32,
                       sizes, here);
      }
      if (value.rounds && value.overwrites == none) state.set_data_type(id, value.type, here);
      if (value.is_output) state.set_output(id, true, here);
    }
  }
}

/// A copy of each buffer, with room for the largest sizes.
class RoomyMemory {
 public:
  RoomyMemory(const Memory& memory, const Graph& largest) : memory_(memory) {
    std::vector<Tensor> tensors = largest.inputs();
    for (const Tensor& output : largest.outputs()) tensors.push_back(output);
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      const std::span<std::byte> image = memory.buffers()[index].image();
      std::vector<std::byte>& room = rooms_.emplace_back(tensors[index].size_in_bytes() + 2 * guard_bytes, poison);
      std::memcpy(room.data(), image.data(), image.size());
      pack.set(tensors[index].name(), room.data() + guard_bytes);
    }
  }

  void copy_back() const {
    for (std::size_t index = 0; index < rooms_.size(); ++index) {
      const std::span<std::byte> image = memory_.buffers()[index].image();
      std::memcpy(image.data(), rooms_[index].data(), image.size());
      const auto rest = std::span(rooms_[index]).subspan(image.size());
      if (std::ranges::count(rest, poison) != std::ssize(rest)) throw std::runtime_error("it writes past its sizes");
    }
  }

  VariantPack pack;

 private:
  static constexpr std::byte poison{0xff};

  const Memory& memory_;
  std::vector<std::vector<std::byte>> rooms_;
};

}  // namespace

Case RangedCase::at(const Sizes& wanted) const {
  Case fixed = subject;
  for (const auto& [range, size] : wanted) fixed.name += detail::text(' ', range, '=', size);
  fixed.build = [build = subject.build, wanted](TestGraph& g) {
    build(g);
    detail::GraphState& state = *detail::Access::state(g);
    for (const auto& tensors : {g.inputs(), g.outputs()}) {
      for (const Tensor& tensor : tensors) {
        Hint hint = g.hint(tensor);
        hint.is_ranged = state.is_ranged(detail::Access::id(tensor));
        g.set_hint(tensor, hint);
      }
    }
    state = detail::specialized(state, wanted);
  };
  return fixed;
}

std::optional<RangedCase> with_a_range(const Case& fixed, int choice) {
  const TestGraph source = fixed.graph();
  std::set<std::int64_t> distinct;
  for (const Tensor& input : source.inputs()) {
    for (const std::int64_t size : input.dims()) distinct.insert(size);
  }
  const Dims sizes(distinct.upper_bound(1), distinct.end());
  for (std::size_t turn = 0; turn < sizes.size(); ++turn) {
    const std::int64_t size = sizes[(turn + choice) % sizes.size()];
    for (const std::int64_t least : {std::int64_t{0}, std::int64_t{1}, size}) {
      const auto build = [=](TestGraph& g) { redescribe(g, fixed.graph(), size, g.range("n", least, size + 5)); };
      RangedCase ranged{{fixed.name, build, fixed.options, fixed.size, fixed.seed}, {{{"n", size}}}};
      if (least < size) ranged.sizes.push_back({{"n", least}});
      try {
        ranged.subject.graph().validate();
        return ranged;
      } catch (const Error&) {
        continue;
      }
    }
  }
  return std::nullopt;
}

VariantPack constants_by_name(const Memory& memory) {
  VariantPack constants;
  for (const Buffer& buffer : memory.buffers()) {
    if (buffer.hint().is_constant) constants.set(buffer.tensor().name(), buffer.data());
  }
  return constants;
}

Outcome check_general(const RangedCase& ranged, const Sizes& sizes, const std::vector<const detail::Engine*>& engines,
                      bool is_live) {
  const TestGraph graph = ranged.subject.graph();
  return check(ranged.at(sizes), [&](const Graph& /*fixed*/, const Memory& memory) {
    VariantPack pack;
    for (const Buffer& buffer : memory.buffers()) pack.set(buffer.tensor().name(), buffer.data());
    const VariantPack constants = constants_by_name(memory);
    if (is_live) {
      const RoomyMemory roomy(memory, graph);
      run_planned(graph, roomy.pack, engines, constants, {}, {sizes, true});
      roomy.copy_back();
    } else {
      const Fence fence(memory);
      run_planned(graph, pack, engines, constants, {}, {sizes});
    }
  });
}

}  // namespace weft::test
