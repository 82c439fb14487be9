#include "engine/thread_pool.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace dffdm {
namespace {

// The next layer follows within microseconds, and waking a sleeping thread takes longer than that.
constexpr std::chrono::microseconds kSpin(200);

thread_local bool is_serial = false;
std::atomic<int> fork_count{0};
#ifndef _WIN32
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
#endif

}  // namespace

struct ThreadPool::Shared {
  const int fork_count_at_start = fork_count;
  std::vector<std::thread> workers;
  std::mutex caller, mutex;
  std::condition_variable wake;
  const std::function<void(int)>* task = nullptr;
  std::exception_ptr failure;
  // Tasks are claimed by counting down, so a worker that comes late finds nothing and nobody waits for it.
  std::atomic<int> unclaimed{0}, unfinished{0};
  int count = 0;
  bool stopping = false;

  void work() {
    for (int remaining = unclaimed; remaining > 0;) {
      if (!unclaimed.compare_exchange_weak(remaining, remaining - 1)) continue;
      try {
        (*task)(count - remaining);
      } catch (...) {
        const std::lock_guard lock(mutex);
        failure = std::current_exception();
      }
      --unfinished;
      remaining = unclaimed;
    }
  }

  void serve() {
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + kSpin;
      while (unclaimed == 0 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
      if (unclaimed == 0) {
        std::unique_lock lock(mutex);
        wake.wait(lock, [this] { return stopping || unclaimed > 0; });
        if (stopping) return;
      }
      work();
    }
  }
};

ThreadPool::ThreadPool(int threads) : shared_(std::make_unique<Shared>()) {
  try {
    for (int i = 1; i < threads; ++i) shared_->workers.emplace_back(&Shared::serve, shared_.get());
  } catch (const std::system_error&) {
    // The system allows no more threads; those that started give the same results.
  }
}

ThreadPool::~ThreadPool() {
  if (shared_->fork_count_at_start != fork_count) {
    shared_.release();  // its threads and locks belong to the parent
    return;
  }
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->stopping = true;
  }
  shared_->wake.notify_all();
  for (std::thread& worker : shared_->workers) worker.join();
}

void ThreadPool::set_serial(bool serial) { is_serial = serial; }

int ThreadPool::threads() const {
  return shared_->fork_count_at_start == fork_count && !is_serial ? int(shared_->workers.size()) + 1 : 1;
}

void ThreadPool::run(int count, const std::function<void(int)>& task) {
  Shared& shared = *shared_;
  std::unique_lock sole_caller(shared.caller, std::defer_lock);
  if (count == 1 || threads() == 1 || !sole_caller.try_lock()) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  {
    const std::lock_guard lock(shared.mutex);
    shared.task = &task, shared.count = count, shared.unfinished = count;
    shared.unclaimed = count;
  }
  shared.wake.notify_all();
  shared.work();
  while (shared.unfinished > 0) std::this_thread::yield();
  if (shared.failure) std::rethrow_exception(std::exchange(shared.failure, nullptr));
}

}  // namespace dffdm
