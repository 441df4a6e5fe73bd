// The cache's two levels, apart from what is kept in them.
#include "weft/cache/store.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "support/random.hpp"
#include "support/scratch_folder.hpp"
#include "weft/cache.hpp"

namespace weft::test {
namespace {

using detail::Store;

struct OnDisk {
  /// As a new process would see the folder.
  Cache open(std::size_t limit = 1 << 24) const { return Cache({folder.path(), limit, 0}); }

  ScratchFolder folder;
};

void put(const Cache& cache, const std::string& key, const std::string& value) {
  Store::of(cache).keep({key, "about " + key, value});
}

std::string get(const Cache& cache, const std::string& key) { return Store::of(cache).find(key).value_or("miss"); }

/// Starts a process that does `work`, and exits with 0 if that returns true.
pid_t spawn(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) std::_Exit(work() ? 0 : 1);
  REQUIRE(child > 0);
  return child;
}

int status_of(pid_t child) {
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

TEST_CASE_METHOD(OnDisk, "the cache outlasts its process, lists its entries, and clears only those", "[cache]") {
  detail::write_file(folder / "notes.txt", "mine");
  put(open(), "a", "old");
  put(open(), "a", std::string("new\0\n", 5));
  const Cache cache = open();
  CHECK(get(cache, "a") == std::string("new\0\n", 5));
  CHECK(get(cache, "b") == "miss");
  CHECK((cache.statistics().hits == 1 && cache.statistics().misses == 1));
  REQUIRE(cache.entries().size() == 1);
  CHECK(cache.entries()[0].subject == "about a");
  cache.clear();
  CHECK(get(cache, "a") == "miss");
  CHECK(detail::read_file(folder / "notes.txt", 100) == "mine");
}

TEST_CASE_METHOD(OnDisk, "an entry of the cache's first version is read", "[cache]") {
  detail::write_file(folder / (detail::digest_of("key") + ".weft"),
                     detail::read_file(WEFT_TEST_DATA "/cache_v1.weft", 999));
  CHECK(get(open(), "key") == "value");
}

TEST_CASE_METHOD(OnDisk, "a damaged entry is a miss", "[cache]") {
  put(open(), "a", "value");
  const std::string path = open().entries().at(0).path;
  const std::string intact = detail::read_file(path, 1000);
  for (std::size_t at = 0; at < intact.size(); ++at) {
    std::string flipped = intact;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, intact.substr(0, at)}) {
      detail::write_file(path, damaged);
      CHECK(get(open(), "a") == "miss");
    }
  }
  CHECK(open().entries().at(0).subject.empty());

  detail::write_file(path, detail::Record{"another key with the same digest", "", "value"}.encode());
  CHECK(get(open(), "a") == "miss");
  put(open(), "a", "mended");
  CHECK(get(open(), "a") == "mended");
}

TEST_CASE_METHOD(OnDisk, "a disk that takes nothing is no failure", "[cache]") {
  detail::write_file(folder / "file", "");
  const Cache blocked({.directory = folder / "file/cache"});
  put(blocked, "a", "value");
  CHECK(get(blocked, "a") == "value");
  CHECK(blocked.entries().empty());

  put(open(), "a", "small");
  CHECK(status_of(spawn([&] {
          const rlimit full = {100, 100};
          if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_FSIZE, &full) != 0) return false;
          put(open(), "a", std::string(200, 'x'));
          put(open(), "a", std::string(20000, 'x'));
          return get(open(), "a") == "small" && open().entries().size() == 1;
        })) == 0);
}

TEST_CASE_METHOD(OnDisk, "each level of the cache keeps to its limit, and keeps what is in use", "[cache]") {
  constexpr std::size_t limit = 100'000;
  for (const Cache& cache : {open(limit), Cache({.disk_limit = 0, .memory_limit = limit})}) {
    put(cache, "hot", "value");
    for (int index = 0; index < 100; ++index) {
      put(cache, std::to_string(index), std::string(5000, 'x'));
      CHECK(get(cache, "hot") == "value");
      std::size_t bytes = cache.statistics().memory_bytes;
      for (const CacheEntry& entry : cache.entries()) bytes += entry.bytes;
      CHECK(bytes <= limit);
    }
    CHECK(get(cache, "0") == "miss");
    put(cache, "huge", std::string(limit, 'x'));
    CHECK(get(cache, "huge") == "miss");
    CHECK(get(cache, "hot") == "value");
  }
}

TEST_CASE("the cache can be turned off, and the environment names its folder", "[cache]") {
  const Cache none = Cache::none();
  put(none, "a", "value");
  CHECK(get(none, "a") == "miss");
  CHECK(none.directory().empty());

  CHECK(status_of(spawn([] {
          const auto directory = [](const char* ours, const char* xdg, const char* home) {
            setenv("WEFT_CACHE_DIR", ours, 1);
            setenv("XDG_CACHE_HOME", xdg, 1);
            setenv("HOME", home, 1);
            return Cache(CacheOptions{}).directory();
          };
          return directory("/a", "/b", "/c") == "/a" && directory("", "/b", "/c") == "/b/weft" &&
                 directory("", "relative", "/c") == "/c/.cache/weft" && directory("", "", "").empty();
        })) == 0);
}

TEST_CASE_METHOD(OnDisk, "a process that is killed while it writes never harms the next", "[cache]") {
  constexpr std::size_t size = 30'000;
  const auto key = [](int index) { return std::to_string(index % 4); };
  for (int index = 0; index < 4; ++index) put(open(), key(index), std::string(size, 'a'));
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    int started[2] = {};
    REQUIRE(pipe(started) == 0);
    const pid_t writer = spawn([&] {
      const Cache cache = open();
      for (int index = 0;; ++index) {
        put(cache, key(index), std::string(size, static_cast<char>('a' + index % 26)));
        if (index == 0) close(started[1]);
      }
      return false;
    });
    close(started[1]);
    char nothing = 0;
    CHECK(read(started[0], &nothing, 1) == 0);
    close(started[0]);
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(2000)));
    kill(writer, SIGKILL);
    REQUIRE(WIFSIGNALED(status_of(writer)));

    const Cache next = open();
    for (int index = 0; index < 4; ++index) {
      const std::string value = get(next, key(index));
      CHECK((value == std::string(size, value[0])));
    }
  }
  open().clear();
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE_METHOD(OnDisk, "threads share a cache, with ever-new keys, in bounded memory", "[cache][threads]") {
  constexpr std::size_t limit = 50'000;
  const Cache cache({folder.path(), 4 * limit, limit});
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (int index = 0; index < 100; ++index) {
          const std::string key = std::to_string(index * (thread % 2 + 1));
          put(cache, key, key + std::string(1000, 'x'));
          const std::string value = get(cache, key);
          if ((value != "miss" && !value.starts_with(key + 'x')) || cache.statistics().memory_bytes > limit) ++wrong;
          if (thread == 0 && index == 50) cache.clear();
        }
      });
    }
  }
  CHECK(wrong == 0);
  CHECK(cache.statistics().hits > 200);
}

}  // namespace
}  // namespace weft::test
