// Random numbers that are the same with every compiler and standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace weft::test {

/// SplitMix64's finaliser: each bit of the result depends on every bit of `bits`.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// C++ leaves the order of a call's arguments and of an operator's operands open, so draw once per statement.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(scramble(seed)) {}

  std::uint64_t bits() { return scramble(state_ += 0x9e3779b97f4a7c15); }

  /// In (0, 1).
  double unit() { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; }

  /// From `low` to `high`, both included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % (static_cast<std::uint64_t>(high - low) + 1));
  }

  /// From 0 up to, and without, `count`.
  int below(std::int64_t count) { return static_cast<int>(between(0, count - 1)); }

  bool chance(double probability) { return unit() < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (auto count = std::ssize(items); count > 1; --count) std::swap(items[count - 1], items[below(count)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace weft::test
