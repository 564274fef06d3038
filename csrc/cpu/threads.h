// Threads that live for one loop. A pool, OpenMP's included, would hang in a forked worker.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace tt {

// Thrown to leave a task early, because the user has interrupted the call or another task failed.
struct Stopped {};

// Lets the thread that made a call ask, now and then, whether the user has interrupted it.
class Watch {
 public:
  // Asking takes the GIL, for which a busy Python thread makes us wait 5 ms. At this interval that
  // costs one thread 5% at most, and Ctrl-C still seems immediate.
  static constexpr std::chrono::milliseconds INTERVAL{100};

  virtual ~Watch() = default;

  // Asks, unless it did so within the last interval.
  bool is_interrupted() {
    if (Clock::now() < due) return false;
    const bool answer = ask();
    due = Clock::now() + INTERVAL;
    return answer;
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point due = Clock::now() + INTERVAL;

  virtual bool ask() = 0;
};

// One thread of a loop.
class Worker {
 public:
  const int number;  // from 0, for the thread that made the call

  Worker(int number, std::atomic<bool>& stop, Watch* watch)
      : number(number), stop(stop), watch(watch) {}

  // Throws Stopped if the loop is to end. It is called before each task, and a task that can be
  // long calls it after every few rays or line of voxels.
  void check() {
    // Reading the clock takes as long as a short ray, so most calls skip it.
    if (watch && ++calls % 16 == 0 && watch->is_interrupted()) throw Stopped{};
    if (stop.load(std::memory_order_relaxed)) throw Stopped{};
  }

 private:
  std::atomic<bool>& stop;
  Watch* watch;
  unsigned calls = 0;
};

// Runs work(worker) on at most `threads` threads, the caller's among them. When all have ended, it
// throws the first exception that any of them threw.
inline void on_threads(int threads, Watch& watch, const std::function<void(Worker&)>& work) {
  std::atomic<bool> stop{false};
  std::mutex mutex;
  std::condition_variable one_ended;
  std::exception_ptr failure;
  size_t ended = 0;
  auto run = [&](int number) {
    Worker worker(number, stop, number == 0 ? &watch : nullptr);
    std::exception_ptr own;
    try {
      work(worker);
    } catch (...) {
      own = std::current_exception();
    }
    const std::lock_guard<std::mutex> lock(mutex);
    if (own && !stop.exchange(true)) failure = own;
    ++ended;
    one_ended.notify_one();
  };

  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    for (int number = 1; number < threads; ++number) helpers.emplace_back(run, number);
  } catch (const std::system_error&) {
    // The system has no more threads to give. Those that started share the work.
  }
  run(0);

  // A helper may be far from the end of its last task, so the caller keeps watch until then.
  auto all_end_soon = [&] {
    std::unique_lock<std::mutex> lock(mutex);
    return one_ended.wait_for(lock, Watch::INTERVAL, [&] { return ended > helpers.size(); });
  };
  bool interrupted = false;
  while (!all_end_soon()) {
    if (!stop && watch.is_interrupted()) stop = interrupted = true;
  }
  for (auto& helper : helpers) helper.join();
  if (interrupted) throw Stopped{};
  if (failure) std::rethrow_exception(failure);
}

// Runs task(0, worker), ..., task(count - 1, worker) on at most `threads` threads.
template <class Task>
void parallel_for(long long count, int threads, Watch& watch, Task task) {
  std::atomic<long long> next{0};
  const long long grain = std::max(1LL, count / (64LL * threads));
  auto work = [&](Worker& worker) {
    for (long long first; (first = next.fetch_add(grain)) < count;) {
      for (long long i = first; i < std::min(count, first + grain); ++i) {
        worker.check();
        task(i, worker);
      }
    }
  };
  on_threads(int(std::min<long long>(threads, count)), watch, work);
}

}  // namespace tt
