// Threads that live for one call. A pool, OpenMP's included, would hang in a forked worker.
#pragma once

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace tt {

// Runs task(0), ..., task(count - 1) on at most `threads` threads, the caller's among them.
template <class Task>
void parallel_for(long long count, int threads, Task task) {
  std::atomic<long long> next{0};
  const long long grain = std::max(1LL, count / (64LL * threads));
  auto work = [&] {
    for (long long first; (first = next.fetch_add(grain)) < count;) {
      for (long long i = first; i < std::min(count, first + grain); ++i) task(i);
    }
  };
  std::vector<std::thread> helpers;
  try {
    for (int i = 1; i < threads && i < count; ++i) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // The system has no more threads to give. Those that started share the work.
  }
  work();
  for (auto& helper : helpers) helper.join();
}

}  // namespace tt
