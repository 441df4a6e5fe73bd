#include "arguments.hpp"

namespace weft::python {
namespace {

/// The first item of a tuple says what it stands for.
std::string tag_of(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) ? nb::cast<std::string>(value[0]) : std::string();
}

/// An argument as its caller knows it.
std::string shown(nb::handle value) {
  if (const std::string tag = tag_of(value); !tag.empty()) return tag == "tensor" ? "a tensor" : "a Dim";
  if (!nb::isinstance<nb::list>(value)) return nb::repr(value).c_str();
  std::vector<std::string> items;
  for (const nb::handle item : value) items.push_back(shown(item));
  return detail::text('[', detail::joined(items, ", "), ']');
}

}  // namespace

Tensor tensor_at(const Graph& graph, int id) {
  const auto& state = detail::Access::state(graph);
  if (id < 0 || id >= state->ir().value_count()) detail::fail(ErrorCode::invalid_graph, "there is no tensor ", id);
  return detail::Access::tensor(state, id);
}

void Arguments::finish() const {
  for (const auto& [key, value] : values_) {
    const auto name = nb::cast<std::string>(key);
    if (!value.is_none() && std::find(asked_.begin(), asked_.end(), name) == asked_.end()) {
      detail::fail(code_, call_, ": it takes no ", name);
    }
  }
}

std::size_t Arguments::choose(nb::handle value, const std::vector<std::string>& names) const {
  const auto found =
      std::find(names.begin(), names.end(), nb::isinstance<nb::str>(value) ? nb::str(value).c_str() : "");
  if (found == names.end()) expected("one of " + detail::joined(names, ", "), value);
  return found - names.begin();
}

void Arguments::expected(std::string_view what, nb::handle value) const {
  reject("must be ", what, ", not ", shown(value));
}

void Arguments::convert(nb::handle value, bool& target) const {
  if (!nb::isinstance<nb::int_>(value)) expected("True or False", value);
  target = PyObject_IsTrue(value.ptr()) == 1;
}

void Arguments::convert(nb::handle value, double& target) const {
  if (!nb::try_cast(value, target)) expected("a number", value);
}

void Arguments::convert(nb::handle value, std::string& target) const {
  if (!nb::try_cast(value, target)) expected("a string", value);
}

void Arguments::convert(nb::handle value, Tensor& target) const {
  if (value.is_none()) return;
  if (tag_of(value) != "tensor") expected("a tensor", value);
  target = tensor_at(graph_, nb::cast<int>(value[1]));
}

void Arguments::convert(nb::handle value, Operand& target) const {
  if (tag_of(value) == "tensor") {
    target = tensor_at(graph_, nb::cast<int>(value[1]));
  } else if (nb::isinstance<nb::float_>(value)) {
    target = nb::cast<double>(value);
  } else if (nb::isinstance<nb::int_>(value) || nb::isinstance<nb::tuple>(value)) {
    std::int64_t number = 0;
    convert(value, number);
    target = number;
  } else {
    expected("a tensor or a number", value);
  }
}

void Arguments::convert(nb::handle value, RecurrentWeights& target) const {
  if (!nb::isinstance<nb::list>(value) || nb::len(value) > 4) expected("a list of RecurrentWeights", value);
  std::vector<Tensor> tensors;
  convert(value, tensors);
  tensors.resize(4);
  target = {tensors[0], tensors[1], tensors[2], tensors[3]};
}

void Arguments::convert(nb::handle value, Dim& target) const {
  const std::string tag = tag_of(value);
  if (tag == "range") {
    target = graph_.range(nb::cast<std::string>(value[1]), nb::cast<std::int64_t>(value[2]),
                          nb::cast<std::int64_t>(value[3]));
  } else if (tag == "axis") {
    target = tensor_at(graph_, nb::cast<int>(value[1])).shape()[nb::cast<int>(value[2])];
  } else if (tag.size() == 1) {  // + - * /
    Dim right = 0;
    convert(nb::object(value[1]), target);
    convert(nb::object(value[2]), right);
    target = detail::DimFormula::combine(tag.front(), target, right);
  } else {
    if (!nb::isinstance<nb::int_>(value)) expected("an integer", value);
    int overflow = 0;
    target = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow != 0) expected("an integer of 64 bits", value);
  }
}

void Arguments::convert(nb::handle value, Shape& target) const {
  std::vector<Dim> dims;
  convert(value, dims);
  target = std::move(dims);
}

}  // namespace weft::python
