// The statements of python/weft/_scores.py as a function that describes them.
#include "arguments.hpp"

namespace weft::python {

void Arguments::convert(nb::handle value, ScoreMod& target) const {
  enum Field { op, table, alpha, data_type, operands };
  if (!nb::isinstance<nb::list>(value)) expected("a function", value);
  target = [*this, statements = nb::borrow(value), where = where_](ScoreGraph& s) {
    std::vector<Tensor> values = {s.score, s.batch, s.head, s.query, s.key};
    for (const nb::handle statement : statements) {
      const auto read = [&]<class T>(Field field, T result) {
        if (const nb::object given = statement[static_cast<int>(field)]; !given.is_none()) convert(given, result);
        return result;
      };
      std::vector<Operand> in;
      for (const nb::handle each : nb::object(statement[static_cast<int>(operands)])) {
        if (nb::isinstance<nb::list>(each)) {
          in.emplace_back(values.at(nb::cast<std::size_t>(each[0])));
        } else {
          convert(each, in.emplace_back());
        }
      }
      if (read(op, std::string()) == "load") {
        values.push_back(s.load(read(table, Tensor()), in, where));
        continue;
      }
      detail::Pointwise pointwise{read(op, PointwiseMode())};
      pointwise.alpha = read(alpha, pointwise.alpha);
      values.push_back(detail::add_node(detail::Access::state(s), pointwise, in, "", {}, {}, where).front());
      if (const auto type = read(data_type, std::optional<DataType>())) values.back().set_data_type(*type, where);
    }
    return values.back();
  };
}

}  // namespace weft::python
