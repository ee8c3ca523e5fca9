#include <dlfcn.h>
#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "common/dispatch.h"
#include "common/tensor.h"
#include "common/threads.h"

namespace avoid {
namespace {

using Work = std::function<void(int64_t, int64_t)>;
using std::chrono::microseconds;

constexpr int kPiecesPerThread = 16;
// Waking a thread takes about as long as this, and ops follow each other more closely.
constexpr microseconds kSpin{100};

thread_local int pool_size = 0;

// The libraries that torch itself was linked with; null where it has none.
template <class Function>
Function* torch_symbol(const char* name) {
  Dl_info library;
  dladdr(reinterpret_cast<void*>(&torch_get_num_threads), &library);
  return reinterpret_cast<Function*>(dlsym(dlopen(library.dli_fname, RTLD_LAZY), name));
}

struct Job {
  const Work& work;  // alive while any piece is unfinished
  int64_t count, piece;
  std::atomic<int> seats;
  std::atomic<int64_t> next{0}, done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;

  // Whether it finished the last piece.
  bool take_pieces() {
    for (int64_t begin; (begin = next.fetch_add(piece)) < count;) {
      const int64_t end = std::min(begin + piece, count);
      try {
        if (!failed) work(begin, end);
      } catch (const std::exception&) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
      if ((done += end - begin) == count) return true;
    }
    return false;
  }
};

class Pool {
 public:
  // False if another thread of the program has the pool.
  bool run(const std::shared_ptr<Job>& job) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    const int wanted = job->seats;
    for (; helpers_ < wanted; ++helpers_) std::thread([this] { help(); }).detach();
    {
      const std::lock_guard lock(mutex_);
      job_ = job;
      ++posted_;
    }
    for (int seat = 0; seat < wanted; ++seat) started_.notify_one();
    job->take_pieces();
    wait(finished_, [&] { return job->done == job->count; });
    return true;
  }

 private:
  template <class Condition>
  void wait(std::condition_variable& signal, const Condition& holds) {
    const auto end = std::chrono::steady_clock::now() + kSpin;
    while (std::chrono::steady_clock::now() < end) {
      if (holds()) return;
    }
    std::unique_lock lock(mutex_);
    signal.wait(lock, holds);
  }

  void help() {
    exchange_threads({1, 1, 1});
    for (uint64_t seen = 0;;) {
      wait(started_, [&] { return posted_ != seen; });
      std::unique_lock lock(mutex_);
      const std::shared_ptr<Job> job = job_;
      seen = posted_;
      lock.unlock();
      if (job->seats-- > 0 && job->take_pieces()) {
        lock.lock();
        finished_.notify_one();
      }
    }
  }

  std::mutex turn_, mutex_;
  std::condition_variable started_, finished_;
  std::shared_ptr<Job> job_;
  std::atomic<uint64_t> posted_{0};
  int helpers_ = 0;
};

// Never destroyed, since its threads outlive `main`. A forked child has none of them.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

Threads exchange_threads(Threads threads) {
  static const auto set_openmp = torch_symbol<void(int)>("omp_set_num_threads");
  static const auto set_mkl = torch_symbol<int(int)>("MKL_Set_Num_Threads_Local");
  // Asking comes first: torch sets a new thread's count when it is first asked for.
  Threads before{pool_size, static_cast<int>(torch::stable::get_num_threads()), 0};
  pool_size = threads.pool;
  if (set_openmp) set_openmp(threads.openmp);
  if (set_mkl) before.mkl = set_mkl(threads.mkl);
  return before;
}

int pool_threads() { return pool_size; }

void parallel(int64_t count, int64_t grain, const Work& work) {
  const int threads = pool_size;
  if (count == 0) return;
  if (count <= grain || threads == 1) return work(0, count);
  if (threads == 0) return torch::stable::parallel_for(0, count, grain, work);
  const int64_t piece = grain * std::max<int64_t>(1, count / (grain * threads * kPiecesPerThread));
  const int helpers = std::min<int64_t>(threads - 1, (count - 1) / piece);
  const std::shared_ptr<Job> job(new Job{work, count, piece, helpers});
  struct Nested {
    int before = std::exchange(pool_size, 1);
    ~Nested() { pool_size = before; }
  } nested;
  if (!pool->run(job)) return work(0, count);
  if (job->error) std::rethrow_exception(std::exchange(job->error, nullptr));
}

float* workspace(Lifetime lifetime, int64_t floats) {
  struct Held {
    Scratch scratch{0};
    int64_t floats = 0;
  };
  thread_local Held all[2];
  Held& held = all[static_cast<int>(lifetime)];
  if (held.floats < floats) held = {Scratch(floats), floats};
  return held.scratch.data();
}

}  // namespace avoid
