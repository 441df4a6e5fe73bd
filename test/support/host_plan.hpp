// Planning a graph and running the plan in host memory, which tests rewrites, layouts, cuts and memory reuse
// without a GPU.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "weft/engines/engine.hpp"
#include "weft/graph.hpp"
#include "weft/pack/variant_pack.hpp"
#include "weft/planner/program.hpp"

namespace weft::test {

/// Runs steps on the reference. A rule gives its time for each as a multiple of the roofline, and 0 declines.
class ReferenceEngine : public detail::Engine {
 public:
  using Rule = std::function<double(const detail::Step&)>;

  ReferenceEngine() = default;
  ReferenceEngine(std::string name, Rule rule) : name_(std::move(name)), rule_(std::move(rule)) {}

  std::string_view name() const override { return name_; }
  detail::Offer offer(const detail::Step& step) const override;

 private:
  std::string name_ = "reference";
  Rule rule_ = [](const detail::Step&) { return 1.0; };
};

struct PlannedStep {
  detail::Step step;
  std::string engine;
  std::string variant;
};

/// The steps that quick planning picks, in an order in which they can run. It builds no kernel.
std::vector<PlannedStep> planned_steps(const Graph& graph, const std::vector<const detail::Engine*>& engines);

/// The operands for a launch of `step`, which is the one node of `ir`. `address_of` takes a tensor's name.
std::vector<void*> operands_of(const detail::Step& step, const detail::Ir& ir,
                               const std::function<void*(const std::string&)>& address_of);

/// `constants` are in host memory. For a graph with ranges it is the general program.
detail::Program planned_program(const Graph& graph, const std::vector<const detail::Engine*>& engines,
                                const VariantPack& constants = {}, const detail::Names& unscaled = {});

/// For a graph with ranges.
struct RunAt {
  Sizes sizes = {};
  bool is_live = false;  ///< If so, the launches and the memory are those for the largest sizes.
};

/// The engines' kernels must run on the host. The steps of each wave run in reverse, which a right plan allows.
/// `bases` has the constants.
void run_program(const Graph& graph, const detail::Interface& interface, const detail::Program& program,
                 detail::Bases bases, const VariantPack& pack, const RunAt& at);

/// Plans the graph, computes its constants, and runs it so.
void run_planned(const Graph& graph, const VariantPack& pack, const std::vector<const detail::Engine*>& engines,
                 const VariantPack& constants = {}, detail::Names unscaled = {}, const RunAt& at = {});

}  // namespace weft::test
