// Shares a loop between the caller and a few workers.
#pragma once

#include <functional>
#include <memory>

namespace dffdm {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // While set, the calling thread uses no pool's workers, as after omp_set_num_threads(1).
  static void set_serial(bool serial);

  // 1 on a serial thread, and in a forked child, which has none of the workers.
  int threads() const;

  // Calls task(i) for each i under count. While another caller has the workers, this one works alone.
  void run(int count, const std::function<void(int)>& task);

 private:
  struct Shared;
  std::unique_ptr<Shared> shared_;
};

}  // namespace dffdm
