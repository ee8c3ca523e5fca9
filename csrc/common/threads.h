// Shares work among threads without an OpenMP barrier.
//
// An OpenMP region ends only when every thread has arrived, and the others spin meanwhile. On a
// busy machine each region then costs a time slice, and after a fork it never ends. In this pool
// the caller works through the pieces itself, helpers take pieces as they get to run, and nobody
// waits for a helper that has not started.
//
// A thread uses the pool while `Threads::pool` is set, which the Python layer does around its
// calls. Elsewhere an op stands among torch's own, whose threads are spinning already, and uses
// those.
#pragma once

#include <cstdint>
#include <functional>

namespace avoid {

// Of the calling thread.
struct Threads {
  int pool, openmp, mkl;  // zero leaves the pool unused, and MKL to its own choice
};

// Returns the settings that it replaced.
Threads exchange_threads(Threads threads);
int pool_threads();

// Calls work(begin, end) on pieces of [0, count) that are multiples of `grain` long, as far as
// torch's threads allow that. A call from within a piece runs on that piece's thread alone.
void parallel(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

// Uninitialised floats that the calling thread keeps between calls, since fresh pages of this size
// take longer to map than to use. `kCall` is for what an op shares with its pieces.
enum class Lifetime { kCall, kPiece };
float* workspace(Lifetime lifetime, int64_t floats);

}  // namespace avoid
