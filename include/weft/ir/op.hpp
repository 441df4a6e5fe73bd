// An op is a plain struct of attributes, and `Op` holds any of them. Such a struct has:
//
//   static constexpr Role role;
//   Signature signature() const;
//   static void fields(auto& self, auto&& each);   lists the attributes; printing and step keys derive from it
//   Inference infer(const Operands&);              checks the operands, and settles attributes left at their defaults
//   bool canonicalize(Emitter&) const;             optional: emits an equal form that engines take, or returns false
//   void expand(Emitter&) const;                   optional: defines a canonical compound op by simple ones
//   bool can_expand() const;                       optional: false for the forms that `expand` does not serve
//   static constexpr bool takes_sizes = true;      optional: its 64-bit fields may be given as ranged `Dim`s
//   static void ranged(auto& self, auto&& each);   optional: its other 64-bit members that depend on the ranges
//   static constexpr bool settles_once = true;     optional: what `infer` settles at the largest sizes holds at all
//
// `fields` calls `each(name, field)`, where an empty `std::optional` goes unsaid, or `each(name, field, is_said)` for
// a field that goes unsaid at its default. Saved graphs are read through the same calls, so a call may be left out only
// where the field cannot be set, and a field that is added after a release needs a default that goes unsaid.
// A file can set any listed field, so `infer` holds every rule on their values, even one that no method can break.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include "weft/ir/inference.hpp"

namespace weft::detail {

class Emitter;

/// What the planner needs to know about an op.
enum class Role {
  pointwise,    ///< Each result element depends on one element of each operand.
  view,         ///< Shows memory in another shape. No step holds one.
  contraction,  ///< Bound by arithmetic: it starts a step, and pointwise readers join it.
  reduction,    ///< Bound by memory: pointwise work before and after it can join it.
  lookup,       ///< Reads its first operand at positions that it computes. Pointwise work can join it.
  selection,    ///< Picks elements along an axis by their order. Pointwise work before it can join it.
  packing,      ///< Converts to or from a block-scaled format. Pointwise work on the wide side can join it.
  scatter,      ///< Writes in place, at positions that it reads from a tensor.
  custom,       ///< The caller's kernel, whose effects are unknown. It is a step of its own.
  shorthand,    ///< Stands for other ops, and is gone from a canonical graph.
};

/// Collects the attributes of an op as in " axes=[1] keep_dims=true".
struct FieldPrinter {
  std::string out;

  template <class T>
  void operator()(std::string_view key, const T& field, bool is_said = true) {
    if (is_said) out += text(' ', key, '=', field);
  }

  template <class T>
  void operator()(std::string_view key, const std::optional<T>& field) {
    if (field) (*this)(key, *field);
  }
};

/// Collects the addresses of an op's 64-bit fields.
struct SizeFinder {
  std::vector<std::int64_t*> found;

  void operator()(std::string_view /*key*/, const auto& /*other*/) {}
  void operator()(std::string_view /*key*/, std::int64_t& field) { found.push_back(&field); }

  void operator()(std::string_view /*key*/, Dims& field) {
    for (std::int64_t& size : field) found.push_back(&size);
  }
};

class Op {
 public:
  template <class T>
  requires requires { T::role; }
  Op(T op) : Op(new T(std::move(op)), Model<T>::methods, T::role) {}

  Role role() const { return role_; }
  Signature signature() const { return methods_->signature(self_.get()); }
  std::string_view name() const { return signature().name; }

  /// Every attribute, as in " axes=[1] keep_dims=true". Equal ops give equal text.
  std::string attributes() const { return methods_->attributes(self_.get()); }

  /// The op with its attributes settled, and its results.
  std::pair<Op, Inference> infer(const Operands& operands) const { return methods_->infer(self_.get(), operands); }

  /// The attributes that may depend on the ranges.
  Dims sizes() const {
    Dims found;
    if (methods_->swap_sizes != nullptr) methods_->swap_sizes(self_.get(), found);
    return found;
  }

  /// The op with others in their place, unchecked.
  Op with_sizes(Dims sizes) const { return sizes.empty() ? *this : methods_->swap_sizes(self_.get(), sizes); }

  bool settles_once() const { return methods_->settles_once; }
  bool canonicalize(Emitter& emitter) const { return methods_->canonicalize(self_.get(), emitter); }
  bool is_compound() const { return methods_->is_compound(self_.get()); }
  void expand(Emitter& emitter) const { methods_->expand(self_.get(), emitter); }

  /// The attributes if this is a `T`, else null.
  template <class T>
  const T* as() const {
    return role_ == T::role && methods_->type == typeid(T) ? static_cast<const T*>(self_.get()) : nullptr;
  }

 private:
  // Not virtual functions: g++ analyses every override that a call might reach, so a file would pay for all ops.
  struct Methods {
    const std::type_info& type;
    bool settles_once;
    void (*destroy)(const void* self);
    Signature (*signature)(const void* self);
    std::string (*attributes)(const void* self);
    std::pair<Op, Inference> (*infer)(const void* self, const Operands& operands);
    bool (*canonicalize)(const void* self, Emitter& emitter);
    bool (*is_compound)(const void* self);
    void (*expand)(const void* self, Emitter& emitter);
    Op (*swap_sizes)(const void* self, Dims& sizes);  // null for an op that has none
  };

  template <class T>
  struct Model {
    static constexpr bool compound = requires { &T::expand; };
    static constexpr bool settles_once = requires { T::settles_once; };

    static const T& held(const void* self) { return *static_cast<const T*>(self); }
    static void destroy(const void* self) { delete &held(self); }
    static Signature signature(const void* self) { return held(self).signature(); }

    static std::string attributes(const void* self) {
      FieldPrinter printer;
      T::fields(held(self), printer);
      return std::move(printer.out);
    }

    static std::pair<Op, Inference> infer(const void* self, const Operands& operands) {
      T settled = held(self);
      if constexpr (requires { T::takes_sizes; }) {
        if (Dims sizes = operands.sizes(); !sizes.empty()) exchange_sizes(settled, sizes);
      }
      Inference inference = settled.infer(operands);
      return {Op(std::move(settled)), std::move(inference)};
    }

    static bool canonicalize([[maybe_unused]] const void* self, [[maybe_unused]] Emitter& emitter) {
      bool replaced = false;
      if constexpr (requires { &T::canonicalize; }) replaced = held(self).canonicalize(emitter);
      return replaced;
    }

    static bool is_compound([[maybe_unused]] const void* self) {
      bool expands = compound;
      if constexpr (requires { &T::can_expand; }) expands = held(self).can_expand();
      return expands;
    }

    static void expand([[maybe_unused]] const void* self, [[maybe_unused]] Emitter& emitter) {
      if constexpr (compound) held(self).expand(emitter);
    }

    static void exchange_sizes(T& op, Dims& sizes) {
      SizeFinder finder;
      if constexpr (requires { T::takes_sizes; }) {
        T::fields(op, finder);
      } else {
        T::ranged(op, finder);
      }
      sizes.resize(finder.found.size());
      for (std::size_t index = 0; index < sizes.size(); ++index) std::swap(*finder.found[index], sizes[index]);
    }

    static constexpr auto swap_sizes() -> Op (*)(const void*, Dims&) {
      if constexpr (
          requires(T op) { T::ranged(op, SizeFinder{}); } || requires { T::takes_sizes; }) {
        return [](const void* self, Dims& sizes) {
          T changed = held(self);
          exchange_sizes(changed, sizes);
          return Op(std::move(changed));
        };
      } else {
        return nullptr;
      }
    }

    static constexpr Methods methods = {typeid(T), settles_once, destroy,     signature, attributes,
                                        infer,     canonicalize, is_compound, expand,    swap_sizes()};
  };

  Op(const void* owned, const Methods& methods, Role role)
      : self_(owned, methods.destroy), methods_(&methods), role_(role) {}

  std::shared_ptr<const void> self_;
  const Methods* methods_;
  Role role_;  // here, so that a pass over a large graph need not follow each pointer
};

}  // namespace weft::detail
