// nearest_rows on the CPU: the bank is packed once a call, and points spread over the threads.
#include <algorithm>
#include <limits>

#include "common/dispatch.h"
#include "common/tensor.h"
#include "common/threads.h"
#include "nearest_rows/nearest_rows_lanes.h"

namespace avoid {
namespace {

Tensor nearest_rows(const Tensor& points, const Tensor& bank, const Tensor& halves) {
  constexpr const char* kOp = "nearest_rows";
  AVOID_CHECK(points.dim() == 2 && bank.dim() == 2 && bank.size(0) > 0 && bank.size(0) < 1 << 30,
              kOp, ": points and bank must have shapes [M, F] and [N, F] with N >= 1, got ",
              describe(points), " and ", describe(bank));
  const int64_t count = points.size(0), entries = bank.size(0), features = points.size(1);
  check_float32(kOp, "points", points, {count, features});
  check_float32(kOp, "bank", bank, {entries, features});
  check_float32(kOp, "halves", halves, {entries});
  const Tensor held[] = {dense(points), dense(bank), dense(halves)};
  const Tensor result = allocate(points, {count}, ScalarType::Long);
  const bool paired = has_paired_products();
  const int64_t words = (features + paired) >> paired, room = padded(entries, kStrip);
  float *const starts = workspace(Lifetime::kCall, room * (1 + words)), *const packed =
                                                                            starts + room;
  std::fill(std::copy_n(held[2].const_data_ptr<float>(), entries, starts), packed,
            -std::numeric_limits<float>::infinity());
  const SearchProblem problem{held[0].const_data_ptr<float>(),
                              held[1].const_data_ptr<float>(),
                              packed,
                              starts,
                              count,
                              entries,
                              features,
                              words,
                              paired,
                              result.mutable_data_ptr<int64_t>()};
  with_lanes([&](auto lanes) {
    parallel(room / kStrip, 4, [&](int64_t begin, int64_t end) {
      pack<lanes>({problem.bank, features, entries, 1, features}, {packed, words, 0, words, paired},
                  begin * kStrip, end * kStrip);
    });
    parallel(padded(count, kSearchRows) / kSearchRows, 1, [&](int64_t begin, int64_t end) {
      float* const scratch = workspace(Lifetime::kPiece, kSearchRows * padded(features));
      for (int64_t at = begin; at < end; ++at)
        search_rows<lanes>(problem, at * kSearchRows, scratch);
    });
  });
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("nearest_rows", TORCH_BOX(&nearest_rows));
}

}  // namespace avoid
