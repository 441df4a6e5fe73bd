// The dims and strides of a ranged graph's tensors at the sizes of a call, in a time that does not grow with its ops.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "view.hpp"
#include "weft/graph.hpp"
#include "weft/graph/symbolic.hpp"

namespace weft::python {
namespace {

/// Its constructor throws if more than the graph's sizes depends on the ranges.
struct Sizer {
  explicit Sizer(const Graph& graph)
      : symbolic(std::make_shared<const detail::GraphState>(*detail::Access::state(graph))),
        stand_ins(symbolic.with_stand_ins()) {
    for (const detail::Value& value : stand_ins.values) {
      for (const std::int64_t dim : value.dims) {
        if (stand_ins.symbols->is_ranged(dim)) ranged_dims.insert(dim);
      }
    }
  }

  detail::SymbolicGraph symbolic;
  detail::Ir stand_ins;
  std::set<std::int64_t> ranged_dims;  ///< Among the stand-ins.
};

/// A graph with each range at one size.
struct Sized {
  std::shared_ptr<const Sizer> sizer;
  Sizes sizes;
  Dims symbols;
  std::vector<int> misfits = {};  ///< The tensors whose arrays have other strides.

  Dims evaluated(Dims numbers) const { return (*sizer->stand_ins.symbols)(std::move(numbers), symbols); }
  Dims dims(int id) const { return evaluated(sizer->stand_ins.values.at(id).dims); }
  Dims strides(int id) const { return evaluated(detail::strides_of(sizer->stand_ins.values.at(id))); }

  /// Each formula that an axis of the graph has.
  Dims ranged_dims() const { return evaluated({sizer->ranged_dims.begin(), sizer->ranged_dims.end()}); }
};

/// Gives each range that has no size yet that of the first axis which equals it.
void read_sizes(const detail::GraphState& graph, const std::vector<int>& ids, const std::vector<DLTensor>& tensors,
                Sizes& sizes) {
  for (const Range& range : graph.ranges()) {
    for (std::size_t index = 0; index < ids.size() && !sizes.contains(range.name); ++index) {
      const std::vector<std::string>& labels = graph.ir().values.at(ids[index]).labels;
      const auto axis = std::find(labels.begin(), labels.end(), range.name) - labels.begin();
      if (axis < std::ssize(labels) && axis < tensors[index].ndim) sizes[range.name] = tensors[index].shape[axis];
    }
    if (range.min == range.max) sizes.try_emplace(range.name, range.min);
  }
}

/// `ids` has the tensor of each array. Nothing if one has other dims, or at sizes that the graph follows
/// irregularly. Sizes that the ranges do not hold throw.
std::optional<Sized> size_by(std::shared_ptr<const Sizer> sizer, const std::vector<int>& ids, const nb::tuple& arrays,
                             Sizes sizes) {
  if (arrays.size() != ids.size()) throw nb::type_error("each array needs a tensor");
  std::vector<DLTensor> tensors;
  tensors.reserve(ids.size());
  for (const nb::handle array : arrays) tensors.push_back(must_borrow(array).tensor);
  read_sizes(*sizer->symbolic.graph(), ids, tensors, sizes);
  std::optional<Dims> symbols = sizer->symbolic.find_symbols(sizes);
  if (!symbols) return std::nullopt;

  Sized sized{std::move(sizer), std::move(sizes), *std::move(symbols)};
  for (std::size_t index = 0; index < ids.size(); ++index) {
    const DLTensor& tensor = tensors[index];
    const Dims dims = sized.dims(ids[index]);
    if (dims != dims_of(tensor)) return std::nullopt;
    if (!detail::same_strides(dims, strides_of(tensor), sized.strides(ids[index]))) sized.misfits.push_back(ids[index]);
  }
  return sized;
}

}  // namespace

void bind_sizer(nb::module_& module) {
  nb::class_<Sizer>(module, "Sizer").def(nb::init<const Graph&>()).def("size_by", size_by);
  nb::class_<Sized>(module, "Sized")
      .def_ro("sizes", &Sized::sizes)
      .def_ro("misfits", &Sized::misfits)
      .def("dims", &Sized::dims)
      .def("strides", &Sized::strides)
      .def("ranged_dims", &Sized::ranged_dims);
}

}  // namespace weft::python
