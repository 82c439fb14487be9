// Drives the thread pool as networks do, for ThreadSanitizer (`.ci/full threads`).
#include "engine/thread_pool.hpp"

#include <cassert>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

// The cells are plain memory, so only the pool orders the writes and the reads.
void call_often(dffdm::ThreadPool& pool) {
  for (int round = 0; round < 300; ++round) {
    std::vector<int> cells(1 + round % 9);
    const bool fails = round % 7 == 0;
    bool failed = false;
    try {
      pool.run(cells.size(), [&](int i) {
        cells[i] += i + 1;
        std::this_thread::yield();
        if (fails) throw std::runtime_error("a task failed");
      });
    } catch (const std::runtime_error&) {
      failed = true;
    }
    assert(failed == fails);
    assert(fails || std::accumulate(cells.begin(), cells.end(), size_t(0)) == cells.size() * (cells.size() + 1) / 2);
    if (round % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));  // the workers fall asleep
  }
}

}  // namespace

int main() {
  for (int threads = 1; threads <= 4; ++threads) {
    dffdm::ThreadPool unused(threads), pool(threads);
    std::thread second_caller(call_often, std::ref(pool));
    call_often(pool);
    second_caller.join();
  }
}
