#include "plan/crew.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>
#include <vector>

namespace willfit {

Crew::Crew(unsigned threads, std::function<void()> tick)
    : threads_(threads > 0 ? threads : std::max(std::thread::hardware_concurrency(), 1U)), tick_(std::move(tick)) {}

void Crew::run(size_t count, const std::function<void(size_t)>& task) {
  if (std::this_thread::get_id() != home_) {
    for (size_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::vector<std::exception_ptr> thrown(count);
  std::atomic<size_t> next = 0;
  size_t working = std::min<size_t>(threads_, count);
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        task(i);
      } catch (...) {
        thrown[i] = std::current_exception();
      }
    }
    const std::scoped_lock lock(mutex_);
    --working;
    changed_.notify_one();
  };
  std::vector<std::thread> workers(working);
  for (std::thread& worker : workers) worker = std::thread(work);
  serve_until(working);
  for (std::thread& worker : workers) worker.join();
  for (const std::exception_ptr& error : thrown) {
    if (error) std::rethrow_exception(error);
  }
}

void Crew::serve_until(const size_t& working) {
  std::unique_lock lock(mutex_);
  while (working > 0) {
    changed_.wait_for(lock, std::chrono::milliseconds(100), [&] { return working == 0 || !errands_.empty(); });
    auto errands = std::exchange(errands_, {});
    lock.unlock();
    // As a task, so that a tick which throws cannot leave the workers waiting.
    if (tick_) errands.emplace_back(tick_);
    for (auto& errand : errands) errand();
    lock.lock();
  }
}

void Crew::at_home(const std::function<void()>& errand) {
  if (std::this_thread::get_id() == home_) {
    errand();
    return;
  }
  std::unique_lock lock(mutex_);
  const std::future<void> done = errands_.emplace_back(errand).get_future();
  changed_.notify_one();
  lock.unlock();
  done.wait();
}

}  // namespace willfit
