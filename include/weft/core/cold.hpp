// Describing and planning run once for each graph, and wait on cuDNN and NVRTC far longer than on their own code.
// Optimising that code would be half of g++'s time on a file that includes Weft, so it is left unoptimised between
// WEFT_BEGIN_COLD and WEFT_END_COLD.
#pragma once

// A header that was first included in between would stay unoptimised for the caller too.
// So this list and that of runtime/cold.hpp hold every standard header that the code in between uses. .ci/lint checks.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <limits>
#include <map>
#include <memory>
#include <new>
#include <numbers>
#include <numeric>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>
#include <unordered_set>
#include <utility>
#include <vector>

#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__clang__) && !defined(__CUDACC__)
#define WEFT_BEGIN_COLD _Pragma("GCC push_options") _Pragma("GCC optimize(\"O0\")")
#define WEFT_END_COLD _Pragma("GCC pop_options")
#else
#define WEFT_BEGIN_COLD
#define WEFT_END_COLD
#endif
