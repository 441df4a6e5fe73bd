// An op is a plain struct of attributes, and `Op` holds any of them. Such a struct has:
//
//   static constexpr Role role;
//   Signature signature() const;
//   static void fields(auto& self, auto&& each);   lists the attributes; printing and step keys derive from it
//   Inference infer(const Operands&);              checks the operands, and settles attributes left at their defaults
//   bool canonicalize(Emitter&) const;             optional: emits an equal form that engines take, or returns false
//   void expand(Emitter&) const;                   optional: defines a canonical compound op by simple ones
//   bool can_expand() const;                       optional: false for the forms that `expand` does not serve
#pragma once

#include <memory>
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
  scatter,      ///< Writes in place, at positions that it reads from a tensor.
  shorthand,    ///< Stands for other ops, and is gone from a canonical graph.
};

class Op {
 public:
  template <class T>
  requires requires { T::role; }
  Op(T op) : self_(std::make_shared<const Model<T>>(std::move(op))) {}

  Role role() const { return self_->role(); }
  Signature signature() const { return self_->signature(); }
  std::string_view name() const { return signature().name; }

  /// Every attribute, as in " axes=[1] keep_dims=true". Equal ops give equal text.
  std::string attributes() const { return self_->attributes(); }

  /// The op with its attributes settled, and its results.
  std::pair<Op, Inference> infer(const Operands& operands) const { return self_->infer(operands); }

  bool canonicalize(Emitter& emitter) const { return self_->canonicalize(emitter); }
  bool is_compound() const { return self_->is_compound(); }
  void expand(Emitter& emitter) const { self_->expand(emitter); }

  /// The attributes if this is a `T`, else null.
  template <class T>
  const T* as() const {
    const auto* holder = dynamic_cast<const Holder<T>*>(self_.get());
    return holder != nullptr ? &holder->op : nullptr;
  }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual Role role() const = 0;
    virtual Signature signature() const = 0;
    virtual std::string attributes() const = 0;
    virtual std::pair<Op, Inference> infer(const Operands& operands) const = 0;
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

    Role role() const override { return T::role; }
    Signature signature() const override { return this->op.signature(); }

    bool is_compound() const override {
      bool expands = compound;
      if constexpr (requires { &T::can_expand; }) expands = this->op.can_expand();
      return expands;
    }

    std::string attributes() const override {
      std::string out;
      T::fields(this->op, [&out](std::string_view key, const auto& value) { out += text(' ', key, '=', value); });
      return out;
    }

    std::pair<Op, Inference> infer(const Operands& operands) const override {
      T settled = this->op;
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
};

}  // namespace weft::detail
