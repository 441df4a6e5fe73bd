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
//   static constexpr bool settles_once = true;     optional: what `infer` settles at the largest sizes holds at all
//
// `fields` calls `each(name, field)`, where an empty `std::optional` goes unsaid, or `each(name, field, is_said)` for
// a field that goes unsaid at its default. Saved graphs are read through the same calls, so a call may be left out only
// where the field cannot be set, and a field that is added after a release needs a default that goes unsaid.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/graph/inference.hpp"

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

/// Gives the 64-bit fields of an op the next of some sizes each.
struct FieldResizer {
  const std::int64_t* next;

  void operator()(std::string_view /*key*/, const auto& /*other*/) {}
  void operator()(std::string_view /*key*/, std::int64_t& field) { field = *next++; }

  void operator()(std::string_view /*key*/, Dims& field) {
    for (std::int64_t& size : field) size = *next++;
  }
};

class Op {
 public:
  template <class T>
  requires requires { T::role; }
  Op(T op) : self_(std::make_shared<const Model<T>>(std::move(op))), role_(T::role) {}

  Role role() const { return role_; }
  Signature signature() const { return self_->signature(); }
  std::string_view name() const { return signature().name; }

  /// Every attribute, as in " axes=[1] keep_dims=true". Equal ops give equal text.
  std::string attributes() const { return self_->attributes(); }

  /// The op with its attributes settled, and its results.
  std::pair<Op, Inference> infer(const Operands& operands) const { return self_->infer(operands); }

  bool settles_once() const { return self_->settles_once(); }
  bool canonicalize(Emitter& emitter) const { return self_->canonicalize(emitter); }
  bool is_compound() const { return self_->is_compound(); }
  void expand(Emitter& emitter) const { self_->expand(emitter); }

  /// The attributes if this is a `T`, else null.
  template <class T>
  const T* as() const {
    if (role_ != T::role) return nullptr;
    const auto* holder = dynamic_cast<const Holder<T>*>(self_.get());
    return holder != nullptr ? &holder->op : nullptr;
  }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual Signature signature() const = 0;
    virtual std::string attributes() const = 0;
    virtual std::pair<Op, Inference> infer(const Operands& operands) const = 0;
    virtual bool settles_once() const = 0;
    virtual bool canonicalize(Emitter& emitter) const = 0;
    virtual bool is_compound() const = 0;
    virtual void expand(Emitter& emitter) const = 0;
  };

  // Apart from `Model`, so that asking for an op's type does not compile its checks and expansions.
  template <class T>
  struct Holder : Concept {
    explicit Holder(T held) : op(std::move(held)) {}
    T op;
  };

  template <class T>
  struct Model final : Holder<T> {
    static constexpr bool compound = requires { &T::expand; };

    using Holder<T>::Holder;

    Signature signature() const override { return this->op.signature(); }
    bool settles_once() const override {
      return requires { T::settles_once; };
    }

    bool is_compound() const override {
      bool expands = compound;
      if constexpr (requires { &T::can_expand; }) expands = this->op.can_expand();
      return expands;
    }

    std::string attributes() const override {
      FieldPrinter printer;
      T::fields(this->op, printer);
      return std::move(printer.out);
    }

    std::pair<Op, Inference> infer(const Operands& operands) const override {
      T settled = this->op;
      if constexpr (requires { T::takes_sizes; }) {
        if (!operands.sizes().empty()) T::fields(settled, FieldResizer{operands.sizes().data()});
      }
      Inference inference = settled.infer(operands);
      return {Op(std::move(settled)), std::move(inference)};
    }

    bool canonicalize([[maybe_unused]] Emitter& emitter) const override {
      bool replaced = false;
      if constexpr (requires { &T::canonicalize; }) replaced = this->op.canonicalize(emitter);
      return replaced;
    }

    void expand([[maybe_unused]] Emitter& emitter) const override {
      if constexpr (compound) this->op.expand(emitter);
    }
  };

  std::shared_ptr<const Concept> self_;
  Role role_;  // here, so that a pass over a large graph need not follow each pointer
};

}  // namespace weft::detail
