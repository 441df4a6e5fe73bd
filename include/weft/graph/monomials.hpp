// Recognising a size as a number times a product of symbols, from its values at samples of the ranges.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/core/sort.hpp"
#include "weft/ir/shape.hpp"
#include "weft/ir/symbols.hpp"

namespace weft::detail {

struct Monomial {
  std::int64_t coefficient = 1;
  std::vector<int> symbols = {};  ///< Its other factors.
};

inline std::string to_string(const Monomial& monomial) { return text(monomial.coefficient, monomial.symbols); }

inline Dims evaluate(const std::vector<Monomial>& monomials, const Dims& symbols) {
  Dims numbers;
  numbers.reserve(monomials.size());
  for (const Monomial& monomial : monomials) {
    std::int64_t& number = numbers.emplace_back(monomial.coefficient);
    for (const int symbol : monomial.symbols) number = calculate('*', number, symbols[symbol]);
  }
  return numbers;
}

/// The symbols of one graph. The first are the ranges that have more than one size.
class Monomials {
 public:
  using List = std::vector<Monomial>;

  struct Sample {
    Dims ranges;
    Dims symbols = {};
  };

  /// `further` are sizes of the ranges to sample too.
  Monomials(const std::vector<Range>& ranges, const std::vector<Dims>& further) : range_count_(ranges.size()) {
    draw_samples(ranges);
    for (const Dims& sizes : further) samples_.push_back({sizes});
    for (std::size_t index = 0; index < ranges.size(); ++index) {
      if (ranges[index].min == ranges[index].max) continue;
      Dims column;
      for (const Sample& sample : samples_) column.push_back(sample.ranges[index]);
      add_symbol(column, ranges[index].name);
      varying_.push_back(static_cast<int>(index));
    }
  }

  const std::vector<Sample>& samples() const { return samples_; }

  /// The values of the symbols that are ranges.
  Dims of_ranges(const Dims& ranges) const { return select(ranges, varying_); }

  /// Whether `symbol` is the range with that index.
  bool is_range(int symbol, int range) const { return symbol < std::ssize(varying_) && varying_[symbol] == range; }

  bool admits(std::size_t symbol, std::int64_t value) const {
    return symbols_[symbol].least <= value && value <= symbols_[symbol].most;
  }

  /// `column` has a value for each sample. Of several matches, it gives one with the fewest factors.
  std::optional<Monomial> match(const Dims& column) const {
    Monomial found;
    int budget = 1 << 12;
    const Dims ones(column.size(), 1);
    for (int factors = 0; factors <= max_rank; ++factors) {
      if (search(column, ones, factors, 0, found, budget)) return found;
    }
    return std::nullopt;
  }

  /// Makes a new symbol of `column`, without the factor that all its values have.
  Monomial add(Dims column) {
    std::int64_t common = 0;
    for (const std::int64_t value : column) common = std::gcd(common, value);
    for (std::int64_t& value : column) value /= common;
    add_symbol(column);
    return {common, {static_cast<int>(symbols_.size()) - 1}};
  }

  /// With stand-ins that are at least `scale` times their largest values, and divide none of `fixed`.
  Symbols symbols(int scale, Dims fixed) const {
    // Smaller primes divide too many of the numbers that planning makes up, and would pass for few rows.
    constexpr std::int64_t least_stand_in = 17;
    std::erase(fixed, 0);
    sort_rising(fixed);
    fixed.erase(std::unique(fixed.begin(), fixed.end()), fixed.end());
    const auto is_free = [&](std::int64_t number) {
      for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
        if (number % divisor == 0) return false;
      }
      return std::none_of(fixed.begin(), fixed.end(), [&](std::int64_t each) { return each % number == 0; });
    };
    std::vector<Symbol> list = symbols_;
    for (Symbol& symbol : list) {
      symbol.stand_in = std::max(symbol.most, least_stand_in) * scale;
      while (!is_free(symbol.stand_in)) ++symbol.stand_in;
      fixed.push_back(symbol.stand_in);
    }
    return Symbols(std::move(list));
  }

  bool grow_with_one_range() const {
    std::vector<Sample> rising = samples_;
    sort_by(rising, [](const Sample& sample) { return sample.ranges; });
    const auto shrinks = [](const Sample& a, const Sample& b) {
      return !std::equal(a.symbols.begin(), a.symbols.end(), b.symbols.begin(), std::less_equal());
    };
    return varying_.size() == 1 && std::adjacent_find(rising.begin(), rising.end(), shrinks) == rising.end();
  }

 private:
  /// First all ranges at their largest, and each alone at its least. Then the other corners, or some; runs of
  /// neighbours, which have every remainder of a stride or a window; and sizes from all over.
  void draw_samples(const std::vector<Range>& ranges) {
    constexpr int corners = 32;
    constexpr int neighbours = 64;
    constexpr int scattered = 24;
    std::uint64_t state = 0;
    const auto random = [&] { return (state = state * 6364136223846793005 + 1442695040888963407) >> 15; };
    const auto draw = [&](const auto& size_of) {
      Sample& sample = samples_.emplace_back();
      for (std::size_t index = 0; index < ranges.size(); ++index)
        sample.ranges.push_back(size_of(ranges[index], index));
    };
    const auto within = [](const Range& range, std::uint64_t number) {
      return range.min + static_cast<std::int64_t>(number % (range.max - range.min + 1));
    };
    draw([](const Range& range, std::size_t) { return range.max; });
    for (std::size_t moved = 0; moved < ranges.size(); ++moved) {
      draw([&](const Range& range, std::size_t index) { return index == moved ? range.min : range.max; });
    }
    for (int corner = 0; corner < std::min(corners, 1 << ranges.size()); ++corner) {
      const std::uint64_t bits = 1 << ranges.size() <= corners ? corner : random();
      draw([&](const Range& range, std::size_t index) { return (bits >> index & 1) != 0 ? range.max : range.min; });
    }
    for (int step = 0; step < neighbours; ++step) {
      draw([&](const Range& range, std::size_t index) { return within(range, step + 7 * index); });
    }
    for (int count = 0; count < scattered; ++count) {
      draw([&](const Range& range, std::size_t) { return within(range, random()); });
    }
  }

  void add_symbol(const Dims& column, const std::string& name = {}) {
    const auto [least, most] = std::ranges::minmax(column);
    symbols_.push_back({name.empty() ? text(least, "..", most) : name, least, most});
    for (std::size_t index = 0; index < column.size(); ++index) samples_[index].symbols.push_back(column[index]);
  }

  /// Whether `symbol` moves with a range, as far as the first samples show, with which `column` does not.
  bool is_foreign(int symbol, const Dims& column) const {
    for (std::size_t moved = 1; moved <= range_count_; ++moved) {
      if (samples_[moved].symbols[symbol] < samples_[0].symbols[symbol] && column[moved] == column[0] && column[0] > 0)
        return true;
    }
    return false;
  }

  /// Looks for so many more `factors`, from the symbol `first` on, that make `product` a constant share of `column`.
  bool search(const Dims& column, const Dims& product, int factors, int first, Monomial& found, int& budget) const {
    if (factors == 0) {
      const auto at = std::ranges::max_element(product) - product.begin();
      found.coefficient = product[at] > 0 ? column[at] / product[at] : 0;
      return std::ranges::equal(column, product, [&](std::int64_t value, std::int64_t part) {
        return part == 0 || value / part == found.coefficient;
      });
    }
    for (int symbol = first; symbol < std::ssize(symbols_) && budget > 0; ++symbol) {
      const std::optional<Dims> longer = is_foreign(symbol, column) ? std::nullopt : times(product, symbol, column);
      if (!longer) continue;
      --budget;
      found.symbols.push_back(symbol);
      if (search(column, *longer, factors - 1, symbol, found, budget)) return true;
      found.symbols.pop_back();
    }
    return false;
  }

  /// `product` times a symbol, if that still divides `column`.
  std::optional<Dims> times(Dims product, int symbol, const Dims& column) const {
    for (std::size_t index = 0; index < column.size(); ++index) {
      const std::int64_t factor = samples_[index].symbols[symbol];
      if (product[index] == 0) continue;
      if (factor == 0 ? column[index] != 0 : column[index] / product[index] % factor != 0) return std::nullopt;
      if (__builtin_mul_overflow(product[index], factor, &product[index])) return std::nullopt;
    }
    return product;
  }

  std::size_t range_count_;
  std::vector<Sample> samples_;
  std::vector<Symbol> symbols_;
  Axes varying_;  // the ranges that are symbols
};

}  // namespace weft::detail
