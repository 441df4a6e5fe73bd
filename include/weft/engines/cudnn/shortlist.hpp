// Turns the graphs that can stand for a step into candidates, keeping only engines that give the right answer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/engines/cudnn/heuristics.hpp"
#include "weft/engines/cudnn/kernel.hpp"
#include "weft/engines/cudnn/options.hpp"
#include "weft/engines/known_faults.hpp"

namespace weft::detail::cudnn {

/// Precompiled engines build in milliseconds, and runtime-compiled ones in up to seconds.
enum class Engines { any, precompiled, runtime_compiled };

enum class TensorCores { allowed, required, forbidden };

/// One way to write a step as a cuDNN graph, and the engines that may run it.
struct Form {
  std::string label;
  double roofline_factor = 1;  ///< The expected time over the roofline.
  Engines engines = Engines::any;
  TensorCores tensor_cores = TensorCores::allowed;
  bool allows_narrow_sums = false;  ///< Whether partial sums may be rounded to the result's type.
  double fallback_factor = last_resort;
  bool allows_atomic_sums = false;                ///< Whether the order of a sum may differ from run to run.
  bool (*trusts)(std::int64_t engine) = nullptr;  ///< If given, it picks engines by their index.
};

inline bool admits(const Form& form, const Policy& policy, const Config& config) {
  const auto lists = [](const auto& list, auto item) {
    return std::find(list.begin(), list.end(), item) != list.end();
  };
  std::vector<cudnnBackendNumericalNote_t> unwanted = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                                       CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD};
  if (!form.allows_atomic_sums) unwanted.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  if (!form.allows_narrow_sums) unwanted.push_back(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
  std::erase_if(unwanted, [&](auto note) { return lists(policy.options.allowed_notes, note); });
  for (const auto note : policy.options.excluded_notes) unwanted.push_back(note);
  if (policy.deterministic) unwanted.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  if (std::any_of(unwanted.begin(), unwanted.end(), [&](auto note) { return config.has(note); })) return false;

  if (lists(policy.options.excluded_engines, config.engine())) return false;
  if (form.trusts != nullptr && !form.trusts(config.engine())) return false;
  const bool compiles = config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  const bool uses_tensor_cores = config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return form.engines != (compiles ? Engines::precompiled : Engines::runtime_compiled) &&
         form.tensor_cores != (uses_tensor_cores ? TensorCores::forbidden : TensorCores::required);
}

class Shortlist {
 public:
  Shortlist(const Step& step, const Heuristics& heuristics, const Policy& policy, const FaultTable& faults)
      : step_(step), heuristics_(heuristics), policy_(policy), faults_(faults) {}

  int architecture() const { return faults_.architecture; }
  const Policy& policy() const { return policy_; }

  /// Whether a further form is worth asking about, when the earlier ones are the likely winners.
  bool wants_more() const {
    const auto is_usable = [&](const Candidate& each) {
      return each.expected_microseconds < last_resort * roofline_ && each.fault.empty();
    };
    return policy_.thorough || std::none_of(offer_.candidates.begin(), offer_.candidates.end(), is_usable);
  }

  /// Calls `work`, and keeps an `Error` that it throws as a reason to decline.
  void attempt(const std::string& label, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      reasons_.push_back(text(label, ": ", error.what()));
      if (error.code() == ErrorCode::backend) offer_.is_lasting = false;
    }
  }

  /// Attempts to add the candidates for the graph that `lower` builds.
  void add(const Form& form, const std::function<void(Lowering&)>& lower) {
    attempt(form.label, [&] {
      Lowering lowering(step_);
      lower(lowering);
      for (const Choice& choice : choose(form, heuristics_.graph(lowering.operations()))) {
        offer_.candidates.push_back(candidate(form, choice, lowering.bindings()));
      }
    });
  }

  Offer offer() && {
    sort_by(offer_.candidates, [](const Candidate& candidate) { return candidate.expected_microseconds; });
    if (offer_.candidates.empty()) offer_.reason = joined(reasons_, "; ");
    return std::move(offer_);
  }

 private:
  /// How many configs one mode of the heuristics adds, in all and from one engine.
  static constexpr int per_mode = 8;
  static constexpr int per_engine = 5;

  struct Choice {
    Config config;
    std::string name;
    double roofline_factor;
  };

  std::vector<Choice> choose(const Form& form, const Descriptor& graph) const {
    std::vector<Choice> chosen;
    const auto ask = [&](cudnnBackendHeurMode_t mode) {
      take(chosen, form, heuristics_.configs(graph, mode),
           mode == CUDNN_HEUR_MODE_FALLBACK ? form.fallback_factor : form.roofline_factor);
    };
    for (const cudnnBackendHeurMode_t mode : policy_.options.heuristic_modes) ask(mode);
    if (policy_.options.heuristic_modes.empty()) {
      ask(CUDNN_HEUR_MODE_A);
      if (chosen.empty()) {
        ask(CUDNN_HEUR_MODE_FALLBACK);
      } else if (policy_.thorough) {
        ask(CUDNN_HEUR_MODE_B);
      }
    }
    require(!chosen.empty(), "cuDNN has no suitable engine");
    return chosen;
  }

  void take(std::vector<Choice>& chosen, const Form& form, const std::vector<Descriptor>& configs,
            double roofline_factor) const {
    const bool is_first_mode = chosen.empty();
    std::vector<std::int64_t> engines;  // of the configs taken here
    for (const Descriptor& descriptor : configs) {
      if (engines.size() == per_mode) break;
      const Config config(descriptor);
      if (!admits(form, policy_, config) || std::count(engines.begin(), engines.end(), config.engine()) == per_engine)
        continue;
      // These take a second each to build, and the engines that follow the first are those for older GPUs.
      if (form.engines == Engines::runtime_compiled && is_first_mode && !engines.empty() &&
          config.engine() != engines[0])
        continue;
      const std::string name = config.name();
      if (std::any_of(chosen.begin(), chosen.end(), [&](const Choice& other) { return other.name == name; })) continue;
      chosen.push_back({config, name, roofline_factor});
      engines.push_back(config.engine());
    }
  }

  Candidate candidate(const Form& form, const Choice& choice, const Bindings& bindings) const {
    const LibraryCall call{.step = step_,
                           .uses_cudnn = true,
                           .uses_cublaslt = choice.config.has(CUDNN_BEHAVIOR_NOTE_CUBLASLT_DEPENDENCY),
                           .cudnn_engine = choice.config.engine()};
    const bool compiles = choice.config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
    return {text(form.label, compiles ? ", runtime-compiled " : ", precompiled ", choice.name),
            choice.roofline_factor * roofline_,
            [config = choice.config.descriptor(), bindings] {
              Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
              return std::make_unique<PlanKernel>(plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config), bindings);
            },
            faults_.find(call)};
  }

  const Step& step_;
  const Heuristics& heuristics_;
  const Policy& policy_;
  const FaultTable& faults_;
  double roofline_ = roofline_microseconds(step_);
  Offer offer_;
  std::vector<std::string> reasons_;
};

}  // namespace weft::detail::cudnn
