// The standard headers that planning adds to those of core/cold.hpp. A file that only describes graphs is spared them.
#pragma once

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <forward_list>
#include <iterator>
#include <mutex>
#include <span>
#include <thread>
#include <tuple>
#include <unordered_map>
#include <variant>

#include "weft/core/cold.hpp"
#include "weft/core/file.hpp"
