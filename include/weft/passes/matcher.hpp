// Applies rules, each a pattern and its replacement, in one walk over a graph. A rule says what is equal. The matcher
// sees to what makes the exchange safe:
//
// - The nodes that a match absorbs have no other reader, yield no output, force no rounding, and compute in the type
//   of the node that is replaced. Exact casts are looked through.
// - The replacement reads no tensor that has been updated in place by then.
//
// A replacement that breaks either is taken back. Patterns are of bounded size, so the time is linear in the graph.
#pragma once

#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <vector>

#include "weft/passes/pattern.hpp"

namespace weft::detail {

class Matcher;

struct Rule {
  virtual ~Rule() = default;

  virtual Pattern pattern() const = 0;

  /// Defines the results of the node at the pattern's root, or returns false. What it has emitted by then is dropped.
  virtual bool replace(Matcher& m, Emitter& e) const = 0;
};

/// A value as another one times a number.
struct Multiple {
  ValueId id;
  double factor = 1;
};

class Matcher {
 public:
  /// Offers each node to the rules in turn. A pattern sees the replacements of earlier nodes, but no rule sees its own.
  /// Returns whether anything was replaced.
  static bool apply(Ir& ir, std::initializer_list<const Rule*> rules) {
    std::vector<Pattern> patterns;
    for (const Rule* rule : rules) patterns.push_back(rule->pattern());
    Matcher matcher(ir);
    const bool changed = rewrite(ir, [&](Emitter& e) { return matcher.offer(e, rules.begin(), patterns); });
    if (changed) prune(ir);
    return changed;
  }

  const Ir& ir() const { return ir_; }

  /// The value that `part` of the pattern stands for; `none` if it is in a choice that was not taken.
  ValueId operator[](const Pattern& part) const {
    const Binding* found = binding_of(part.term());
    return found != nullptr ? found->value.id : none;
  }

  const Value& value(const Pattern& part) const { return ir_[(*this)[part]]; }

  /// The product of the numbers in a `scaled` part.
  double factor(const Pattern& part) const { return binding_of(part.term())->value.factor; }

  /// The node that yields a `part`, until something is emitted.
  const Node& node(const Pattern& part) const { return *producer((*this)[part]); }

  /// Whether a model's constant is `wanted`, but for its rounding to the result's type, or in f32 to six digits.
  bool is_near(double found, double wanted) const {
    const DataType type = ir_[root()].type;
    const double tolerance = type == bf16 ? 0x1p-7 : type == f16 ? 0x1p-10 : type == f64 ? 1e-14 : 1e-6;
    return std::abs(found - wanted) <= tolerance * std::abs(wanted);
  }

  // What follows is for the parts of a match that have no fixed shape, which a replacement walks by itself.

  /// The node whose first result is `id`, until something is emitted. Null if there is none.
  const Node* producer(ValueId id) const {
    if (id == root()) return &emitter_->node();
    const NodeId index = ir_[id].producer;
    return index != none && ir_.nodes[index].outputs.front() == id ? &ir_.nodes[index] : nullptr;
  }

  /// The same, if the node could be computed as a part of the replacement.
  const Node* inner(ValueId id, bool may_round = false) const {
    const Node* node = producer(id);
    if (node == nullptr || id == root()) return node;
    const Value& value = ir_[id];
    if (is_integer(value.type) || (!may_round && is_lossy(value, *node))) return nullptr;
    if (node->op.role() == Role::view) return ir_[node->inputs[0]].type == value.type ? node : nullptr;
    return node->compute == emitter_->node().compute ? node : nullptr;
  }

  /// Requires that the replacement leaves `id` without a reader.
  void absorb(ValueId id) { visits_.push_back({id, true}); }

  /// Notes that the replacement may leave `id` without a reader, so that what it reads can be absorbed.
  void bypass(ValueId id) { visits_.push_back({id, false}); }

  /// What `id` is an exact conversion of, or else itself.
  ValueId uncast(ValueId id) {
    for (int step = 0; step < most_steps && is_exact_cast(id); ++step) {
      bypass(id);
      id = producer(id)->inputs[0];
    }
    return id;
  }

  /// `id` as a tensor's product with a literal, or quotient by one.
  std::optional<Multiple> scaling(ValueId id) const {
    const Node* node = inner(id);
    if (node == nullptr || !is_float(node->compute)) return std::nullopt;
    const std::optional<PointwiseMode> mode = mode_of(*node);
    if (mode != PointwiseMode::mul && mode != PointwiseMode::div) return std::nullopt;
    const ValueId a = node->inputs[0];
    const ValueId b = node->inputs[1];
    if (const auto& number = ir_[b].literal)
      return Multiple{a, mode == PointwiseMode::mul ? number->real : 1 / number->real};
    if (const auto& number = ir_[a].literal; number && mode == PointwiseMode::mul) return Multiple{b, number->real};
    return std::nullopt;
  }

  bool has_one_use(ValueId id) const { return uses_[id] == 1; }

 private:
  using Kind = Pattern::Kind;
  using Term = Pattern::Term;

  /// Bounds each chain of casts or of factors.
  static constexpr int most_steps = 3;

  /// A list of what is left to match. Its cells lie on the call stack.
  struct Goal {
    const Pattern& pattern;
    ValueId id;
    const Goal* next;
  };

  struct Binding {
    const Term* term;
    Multiple value;
  };

  struct Visit {
    ValueId id;
    bool must_go;
  };

  explicit Matcher(Ir& ir) : ir_(ir), uses_(ir.values.size()), is_updated_(ir.values.size()) {
    for (const Node& node : ir.nodes) count(node, 1);
    for (ValueId id = 0; id < ir.value_count(); ++id) uses_[id] += is_observed(ir[id]) ? 1 : 0;
  }

  ValueId root() const { return emitter_->output(); }

  bool offer(Emitter& e, const Rule* const* rules, const std::vector<Pattern>& patterns) {
    emitter_ = &e;
    for (std::size_t index = 0; index < patterns.size() && root() != none; ++index) {
      rule_ = rules[index];
      bindings_.clear();
      visits_.clear();
      if (solve(patterns[index], root(), nullptr)) return true;
    }
    for (const ValueId id : e.node().outputs) {
      if (id != none && ir_[id].overwrites != none) is_updated_[ir_[id].overwrites] = 1;
    }
    return false;
  }

  static bool is_lossy(const Value& value, const Node& node) {
    return value.rounds && promote(value.type, node.compute) != value.type;
  }

  bool is_exact_cast(ValueId id) const {
    const Node* node = id != root() ? producer(id) : nullptr;
    if (node == nullptr || mode_of(*node) != PointwiseMode::identity) return false;
    const Value& from = ir_[node->inputs[0]];
    const Value& to = ir_[id];
    const bool keeps_all = is_wide_float(from.type) && promote(from.type, to.type) == to.type;
    return keeps_all && (!is_lossy(to, *node) || from.rounds || from.is_input());
  }

  const Binding* binding_of(const Term& term) const {
    for (const Binding& binding : bindings_) {
      if (binding.term == &term) return &binding;
    }
    return nullptr;
  }

  bool solve(const Goal* goal) { return goal != nullptr ? solve(goal->pattern, goal->id, goal->next) : replace(); }

  /// Matches `pattern` to `id`, and goes on with the goals from `next` and then the replacement. It backtracks, so it
  /// fails only once every way has.
  bool solve(const Pattern& pattern, ValueId id, const Goal* next) {
    if (id == none) return pattern.term().kind == Kind::anything && solve(next);
    const std::size_t bound = bindings_.size();
    const std::size_t visited = visits_.size();
    id = uncast(id);
    const Term& term = pattern.term();
    if (const Binding* earlier = binding_of(term)) {
      if (earlier->value.id == id && solve(next)) return true;
    } else {
      bindings_.push_back({&term, {id}});
      if (descend(term, id, next)) return true;
    }
    bindings_.resize(bound);
    visits_.resize(visited);
    return false;
  }

  bool descend(const Term& term, ValueId id, const Goal* next) {
    const Value& value = ir_[id];
    switch (term.kind) {
      case Kind::anything:
        return solve(next);
      case Kind::tensor:
        return !value.literal && is_wide_float(value.type) && solve(next);
      case Kind::constant:
        return value.literal && value.literal->real == term.number && solve(next);
      case Kind::either:
        for (const Pattern& choice : term.operands) {
          if (solve(choice, id, next)) return true;
        }
        return false;
      case Kind::scaled:
        return descend_scaled(term, id, next);
      default:
        return descend_node(term, id, next);
    }
  }

  bool descend_scaled(const Term& term, ValueId id, const Goal* next) {
    const std::size_t own = bindings_.size() - 1;
    for (int step = 0; !solve(term.operands[0], id, next); ++step) {
      const std::optional<Multiple> source = scaling(id);
      if (!source || step == most_steps) return false;
      absorb(id);
      bindings_[own].value.factor *= source->factor;
      id = uncast(source->id);
    }
    return true;
  }

  bool descend_node(const Term& term, ValueId id, const Goal* next) {
    using enum PointwiseMode;
    const Node* node = inner(id, term.may_round);
    if (node == nullptr || !(term.kind == Kind::node ? term.test(*node) : mode_of(*node) == term.mode)) return false;
    visits_.push_back({id, !term.is_shared && node->op.role() != Role::view});
    const std::vector<ValueId> inputs = node->inputs;  // a replacement that is taken back may have moved the node
    if (solve_operands(term, inputs, term.operands.size(), next)) return true;
    const bool commutes = term.mode == add || term.mode == mul || term.mode == cmp_eq || term.mode == cmp_neq;
    return commutes && inputs[0] != inputs[1] && solve_operands(term, {inputs[1], inputs[0]}, 2, next);
  }

  /// The first `count` operands, from the first on.
  bool solve_operands(const Term& term, const std::vector<ValueId>& inputs, std::size_t count, const Goal* next) {
    if (count == 0) return solve(next);
    const Goal last{term.operands[count - 1], inputs[count - 1], next};
    return solve_operands(term, inputs, count - 1, &last);
  }

  void count(const Node& node, int change) {
    for (const ValueId id : node.inputs) {
      if (id != none) uses_[id] += change;
    }
  }

  bool replace() {
    const NodeId first = ir_.node_count();
    const ValueId follows = ir_[root()].follows;
    if (rule_->replace(*this, *emitter_) && commit(first)) return true;
    while (ir_.node_count() > first) ir_.nodes.pop_back();
    ir_[root()].follows = follows;
    return false;
  }

  /// Counts the uses as they are with the nodes from `first` on in place of the root, if that is safe.
  bool commit(NodeId first) {
    uses_.resize(ir_.values.size());
    is_updated_.resize(ir_.values.size());
    bool is_safe = true;
    for (NodeId index = first; index < ir_.node_count(); ++index) {
      count(ir_.nodes[index], 1);
      for (const ValueId id : ir_.nodes[index].inputs) is_safe = is_safe && (id == none || is_updated_[id] == 0);
    }
    std::vector<ValueId> released;
    release(emitter_->node(), released);
    for (const Visit& visit : visits_) {
      is_safe = is_safe && (!visit.must_go || visit.id == root() || is_unused(*producer(visit.id)));
    }
    if (is_safe) return true;
    for (const ValueId id : released) ++uses_[id];
    for (NodeId index = first; index < ir_.node_count(); ++index) count(ir_.nodes[index], -1);
    return false;
  }

  bool is_unused(const Node& node) const {
    int uses = 0;
    for (const ValueId id : node.outputs) uses += id != none ? uses_[id] : 0;
    return uses == 0;
  }

  /// Takes away the node's uses, and those of each visited node that is thereby left unused.
  void release(const Node& node, std::vector<ValueId>& released) {
    for (const ValueId id : node.inputs) {
      if (id == none) continue;
      released.push_back(id);
      if (--uses_[id] > 0) continue;
      bool is_visited = false;
      for (const Visit& visit : visits_) is_visited = is_visited || visit.id == id;
      if (is_visited && is_unused(*producer(id))) release(*producer(id), released);
    }
  }

  Ir& ir_;
  std::vector<int> uses_;        // by value: the ports that read it, and one more if the caller does
  std::vector<int> is_updated_;  // by value: whether an update before the current node has overwritten it
  Emitter* emitter_ = nullptr;
  const Rule* rule_ = nullptr;
  std::vector<Binding> bindings_;
  std::vector<Visit> visits_;
};

}  // namespace weft::detail
