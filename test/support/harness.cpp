#include "support/harness.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <exception>
#include <ostream>
#include <utility>
#include <vector>

#include "weft/core/element.hpp"
#include "weft/reference.hpp"

namespace weft::test {

using namespace detail;

namespace {

Dims index_of(std::int64_t position, const Dims& dims) {
  Dims index(dims.size());
  for (int axis = rank(dims) - 1; axis >= 0; --axis) {
    index[axis] = position % dims[axis];
    position /= dims[axis];
  }
  return index;
}

/// One buffer after a run, beside the reference's.
class Comparison {
 public:
  Comparison(const Buffer& actual, const Buffer& expected, Tolerance tolerance)
      : actual_(actual),
        expected_(expected),
        tolerance_(tolerance),
        type_(actual.tensor().data_type()),
        bytes_(element_bytes(type_)) {
    if (actual.use() != Buffer::Use::input) {
      written_ = element_offsets(actual.tensor().dims(), actual.tensor().strides());
    }
  }

  /// What is wrong with the elements, if anything. It raises `used` to the largest share of the tolerance.
  std::string wrong_elements(double& used) const {
    std::int64_t count = 0;
    std::int64_t first = 0;
    for (std::int64_t position = 0; position < std::ssize(written_); ++position) {
      if (!matches(written_[position], used) && count++ == 0) first = position;
    }
    if (count == 0) return {};
    return text(count, " of ", written_.size(), " elements are wrong; ", index_of(first, actual_.tensor().dims()), ' ',
                describe(written_[first]));
  }

  /// Which byte has changed that no result owns, if any.
  std::string stray_write() const {
    const std::span<const std::byte> found = actual_.image();
    std::vector<std::byte> allowed(expected_.image().begin(), expected_.image().end());
    for (const std::int64_t offset : written_) std::memcpy(&allowed[start(offset)], &found[start(offset)], bytes_);
    const auto at = std::mismatch(found.begin(), found.end(), allowed.begin()).first;
    if (at == found.end()) return {};
    const std::int64_t byte = (at - found.begin()) - static_cast<std::int64_t>(guard_bytes);
    const bool is_inside = byte >= 0 && byte < static_cast<std::int64_t>(actual_.tensor().size_in_bytes());
    const char* inside = actual_.use() == Buffer::Use::input ? "the input" : "a stride gap";
    return text(is_inside ? inside : "a guard", " was written, at byte ", byte);
  }

 private:
  std::size_t start(std::int64_t offset) const { return guard_bytes + offset * bytes_; }

  bool is_poisoned(std::int64_t offset) const {
    for (std::size_t byte = start(offset); byte < start(offset + 1); ++byte) {
      if (actual_.image()[byte] != actual_.poison(byte)) return false;
    }
    return true;
  }

  bool matches(std::int64_t offset, double& used) const {
    if (!is_float(type_)) {
      return std::memcmp(&actual_.image()[start(offset)], &expected_.image()[start(offset)], bytes_) == 0;
    }
    const auto found = load<double>(type_, actual_.data(), offset);
    const auto wanted = load<double>(type_, expected_.data(), offset);
    if (std::isnan(wanted)) return std::isnan(found) && !is_poisoned(offset);
    if (std::isinf(wanted) || found == wanted) return found == wanted;
    const double share = std::abs(found - wanted) / tolerance_.bound(wanted);
    used = std::fmax(used, share);
    return share <= 1;  // false for NaN
  }

  std::string show(const Buffer& buffer, std::int64_t offset) const {
    if (type_ == boolean) return text(read_as<std::uint8_t>(buffer.data(), offset));
    if (is_integer(type_)) return text(load<std::int64_t>(type_, buffer.data(), offset));
    return text(load<double>(type_, buffer.data(), offset));
  }

  std::string describe(std::int64_t offset) const {
    const std::string found = is_poisoned(offset) ? "was never written" : "is " + show(actual_, offset);
    const double bound = tolerance_.bound(load<double>(type_, expected_.data(), offset));
    return text(found, ", and should be ", show(expected_, offset), is_float(type_) ? text(" +- ", bound) : "");
  }

  const Buffer& actual_;
  const Buffer& expected_;
  Tolerance tolerance_;
  DataType type_;
  int bytes_;
  std::vector<std::int64_t> written_;  // the offsets of the elements that a run writes
};

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) { return stream << outcome.failure; }

void run_reference(const Graph& graph, const Memory& memory) { reference::execute(graph, memory.pack()); }

Trial::Trial(const Case& subject) : name_(subject.name), seed_(subject.seed), graph_(subject.graph()) {
  graph_.validate();
  if (subject.is_exact) return;
  constexpr std::uint64_t stride = std::uint64_t{1} << 32;  // far from the seeds of other cases
  for (;;) {
    tolerances_ = tolerances(graph_.ir(), Memory(graph_, seed_));
    // Results that are all 0 say nothing of how much cancels in the later rounds.
    const auto is_blank = [](const auto& entry) { return entry.second.is_blank; };
    const bool says_nothing = tolerances_.size() > 1 && std::all_of(tolerances_.begin(), tolerances_.end(), is_blank);
    if (subject.redraw == nullptr || (share_of_ceiling(tolerances_) <= 1 && !says_nothing)) return;
    seed_ += stride;
    graph_ = subject.redraw(seed_).graph();
  }
}

const Trial::Answer& Trial::answer(int round) const {
  if (const auto known = answers_.find(round); known != answers_.end()) return known->second;
  Memory before(graph_, seed_, round);
  Memory after = before;
  run_reference(graph_, after);
  return answers_.emplace(round, Answer{std::move(before), std::move(after)}).first->second;
}

Outcome Trial::judge(const Memory& actual) const {
  Outcome outcome = judge(actual, tolerances_);
  if (outcome.passed() || actual.round() == 0 || tolerances_.empty()) return outcome;
  // Tolerances are costly, so a later round gets its own only where those of the first do not fit its inputs.
  // Those may make a result cancel to 0, so its ceiling is still measured by the first round's magnitudes.
  Tolerances own = tolerances(graph_.ir(), answer(actual.round()).before);
  for (auto& [id, tolerance] : own) tolerance.typical = std::max(tolerance.typical, tolerances_.at(id).typical);
  return judge(actual, own);
}

Outcome Trial::judge(const Memory& actual, const Tolerances& allowed) const {
  const Memory& wanted = answer(actual.round()).after;
  Outcome outcome;
  std::string problems;
  for (std::size_t index = 0; index < actual.buffers().size(); ++index) {
    const Buffer& buffer = actual.buffers()[index];
    const auto entry = allowed.find(Access::id(buffer.tensor()));
    const Tolerance tolerance = entry != allowed.end() ? entry->second : Tolerance{};
    outcome.tolerance = std::max(outcome.tolerance, tolerance.relative);
    const Comparison comparison(buffer, wanted.buffers()[index], tolerance);
    for (const std::string& problem : {comparison.wrong_elements(outcome.used), comparison.stray_write()}) {
      if (!problem.empty()) problems += text("  tensor \"", buffer.tensor().name(), "\": ", problem, '\n');
    }
  }
  if (!problems.empty()) outcome.failure = failure(problems).failure;
  return outcome;
}

Outcome Trial::check(const Runner& runner, int round) const {
  const Memory memory = fresh_memory(round);
  try {
    runner(graph_, memory);
  } catch (const std::exception& error) {
    return failure(text("  it threw: ", error.what(), '\n'));
  }
  return judge(memory);
}

Outcome Trial::failure(const std::string& problems) const {
  return {text("case \"", name_, "\", seed ", seed_, ":\n", problems, to_string(graph_))};
}

Outcome check(const Case& subject, const Runner& runner) {
  try {
    return Trial(subject).check(runner);
  } catch (const std::exception& error) {
    return {text("case \"", subject.name, "\" cannot be set up: ", error.what(), '\n')};
  }
}

}  // namespace weft::test
