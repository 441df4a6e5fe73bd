// Ranks as processes of one machine.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <functional>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <system_error>

namespace sample {

/// Returns the result of a system call, unless that says that it failed.
template <class Result>
Result check_posix(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// Starts a process that exits with what `work` returns. SIGALRM ends it after `timeout`.
inline pid_t start_process(const std::string& name, std::chrono::seconds timeout, const std::function<int()>& work) {
  std::cout.flush();  // or the child would print it again
  if (const pid_t child = check_posix(fork(), "fork"); child > 0) return child;
  alarm(timeout.count());
  int status = EXIT_FAILURE;
  try {
    status = work();
  } catch (const std::exception& error) {
    std::cerr << name + ": " + error.what() + '\n';
  }
  std::cout.flush();
  std::_Exit(status);
}

/// Calls `work(rank)` in a process for each rank, and throws unless all return 0 within `timeout`.
/// The first failure ends the others, which might wait for that rank forever.
inline void run_processes(int ranks, std::chrono::seconds timeout, const std::function<int(int)>& work) {
  std::map<pid_t, std::string> running;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string name = "rank " + std::to_string(rank);
    running[start_process(name, timeout, [&] { return work(rank); })] = name;
  }
  std::string failure;
  while (!running.empty()) {
    int status = 0;
    const auto ended = running.extract(check_posix(wait(&status), "wait"));
    if (ended.empty() || status == 0 || !failure.empty()) continue;
    if (WIFEXITED(status)) {
      failure = ended.mapped() + " failed with status " + std::to_string(WEXITSTATUS(status));
    } else if (WTERMSIG(status) == SIGALRM) {
      failure = ended.mapped() + " timed out after " + std::to_string(timeout.count()) + " s";
    } else {
      failure = ended.mapped() + " was ended by signal " + std::to_string(WTERMSIG(status));
    }
    for (const auto& [process, name] : running) kill(process, SIGKILL);
  }
  if (!failure.empty()) throw std::runtime_error(failure);
}

}  // namespace sample
