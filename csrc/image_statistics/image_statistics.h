// image_statistics: the checks and allocation that every device shares.
#pragma once

#include <algorithm>

#include "common/tensor.h"
#include "image_statistics/image_statistics_math.h"

namespace avoid {

// Checked arguments. Holds the tensors that `problem` points into.
class StatisticsCall {
 public:
  explicit StatisticsCall(const Tensor& images) {
    AVOID_CHECK(images.dim() == 4 && images.scalar_type() == ScalarType::Byte &&
                    (images.size(1) == 1 || images.size(1) == 3),
                kOp, ": images must be uint8 of shape [B, 1 or 3, H, W], got ", describe(images));
    AVOID_CHECK(std::min(images.size(2), images.size(3)) >= kShortestStatisticsSide &&
                    std::max(images.size(2), images.size(3)) <= kLongestStatisticsSide,
                kOp, ": height and width must be from ", kShortestStatisticsSide, " to ",
                kLongestStatisticsSide, ", got ", describe(images));
    problem.batch = images.size(0);
    problem.colours = static_cast<int>(images.size(1));
    problem.height = static_cast<int>(images.size(2));
    problem.width = static_cast<int>(images.size(3));
    problem.residuals = problem.colours * kBands;
    problem.outline = problem.residuals + kResiduals;
    problem.brightness = problem.outline + kOutline;
    problem.contrast = problem.brightness + problem.colours;
    problem.features = problem.contrast + problem.colours;

    images_ = dense(images);
    result = allocate(images, {problem.batch, problem.features}, ScalarType::Float);
    problem.images = images_.const_data_ptr<uint8_t>();
    problem.statistics = result.mutable_data_ptr<float>();
  }

  StatisticsProblem problem;
  Tensor result;

 private:
  static constexpr const char* kOp = "image_statistics";

  Tensor images_;
};

}  // namespace avoid
