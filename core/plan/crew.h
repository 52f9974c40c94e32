#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace willfit {

// Runs tasks on several threads. The thread that made the crew does none of them: it waits, and runs the errands that
// must stay on it, such as questions to Python.
class Crew {
 public:
  // 0 threads is one for each core. `tick` is called several times a second while tasks run.
  explicit Crew(unsigned threads = 0, std::function<void()> tick = {});

  // Calls `task` with each number below `count`, and then rethrows the exception of the lowest that had one.
  // A task that calls this does the inner ones itself.
  void run(size_t count, const std::function<void(size_t)>& task);

  // Returns once the crew's own thread has done it. It must not throw.
  void at_home(const std::function<void()>& errand);

 private:
  void serve_until(const size_t& working);

  unsigned threads_;
  std::function<void()> tick_;
  std::thread::id home_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> errands_;
};

}  // namespace willfit
