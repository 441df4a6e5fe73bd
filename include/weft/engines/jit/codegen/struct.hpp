// A struct of static members, which is how a kernel template receives its configuration.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "weft/engines/jit/codegen/skeleton.hpp"
#include "weft/engines/jit/codegen/space.hpp"

namespace weft::detail::jit {

/// A size that is compiled in, or else is found at run time.
struct Extent {
  Extent(std::int64_t largest_size, std::string run_time_size = {})
      : largest(largest_size), value(std::move(run_time_size)) {}
  Extent(const SymInt& size) : largest(size.most()), value(size.is_constant() ? "" : spell(size)) {}

  std::int64_t largest;
  std::string value;  ///< An expression in `at`, such as a scalar or an element of an operand. Empty for a constant.
};

/// `name<arguments...>`
template <class... Arguments>
std::string template_id(std::string_view name, const Arguments&... arguments) {
  return text(name, '<', joined({text(arguments)...}, ", "), '>');
}

/// Every such struct has the program's `Index`.
class Struct {
 public:
  explicit Struct(std::string name) : name_(std::move(name)) { type("Index", "ProgramIndex"); }

  const std::string& name() const { return name_; }

  Struct& type(std::string_view name, std::string_view definition) {
    return member(text("using ", name, " = ", definition, ';'));
  }
  Struct& type(std::string_view name, DataType data_type) { return type(name, type_name(data_type)); }

  Struct& constant(std::string_view name, bool value) { return constant("bool", name, text(value)); }
  Struct& constant(std::string_view name, int value) { return constant("int", name, text(value)); }
  Struct& constant(std::string_view name, std::int64_t value) { return constant("Index", name, text(value)); }
  Struct& constant(std::string_view type, std::string_view name, std::string_view value) {
    return member(text("static constexpr ", type, ' ', name, " = ", value, ';'));
  }

  /// Adds `name(at)`, which returns the device's `Extent`.
  Struct& extent(std::string_view name, const Extent& size, std::string_view index = "Index") {
    const std::string type = text("Extent<", index, ", ", size.largest, ", ", size.value.empty(), '>');
    return member(text("static DEVICE ", type, ' ', name, "(const Arguments& at) { return {",
                       size.value.empty() ? "" : text(index, '(', size.value, ')'), "}; }"));
  }

  /// The same for a size that `Index` may not hold, such as one in bytes.
  Struct& wide_extent(std::string_view name, const SymInt& size) {
    return extent(name, {size.most(), size.is_constant() ? "" : size.spell("u64(at.sizes[", "])")}, "u64");
  }

  Struct& function(std::string_view signature, std::string_view statements) {
    return member(
        fill("static DEVICE $signature {\n  $statements\n}", {{"signature", signature}, {"statements", statements}}));
  }

  Struct& member(std::string_view declaration) {
    members_.append(declaration).push_back('\n');
    return *this;
  }

  std::string definition() const {
    return fill("\n\nstruct $name {\n  $members\n};\n", {{"name", name_}, {"members", members_}});
  }

 private:
  std::string name_;
  std::string members_;
};

}  // namespace weft::detail::jit
