// row_program on the CPU: a block of rows goes through all steps together, so that each matrix is
// read once for all of them.
#include <algorithm>

#include "common/dispatch.h"
#include "common/threads.h"
#include "row_program/row_program.h"
#include "row_program/row_program_lanes.h"

namespace avoid {
namespace {

constexpr int64_t kBlockRows = 18;
constexpr int64_t kPieceWeights = 1 << 16;

template <int Width>
void run_block(const ProgramProblem& problem, int64_t top, int64_t rows, float* files,
               int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row) {
    float* next = files + row * pitch;
    for (int at = 0; at < problem.input_count; ++at) {
      const ProgramInput& input = problem.inputs[at];
      next = std::copy_n(input.data + (top + row) * input.row_stride, input.width, next);
    }
  }
  for (const Step* step = problem.steps; step != problem.steps + problem.step_count; ++step) {
    if (step->operation != Operation::kProduct) {
      run_step<Width>(*step, problem.constants, files, pitch, rows);
      continue;
    }
    // A lone block shares out the strips of a large matrix.
    const int64_t columns = padded(step->count), grain = 1 + kPieceWeights / kStrip / step->length;
    parallel(padded(columns, kStrip) / kStrip, grain, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kStrip;
      multiply<Width>(
          {.rows = rows,
           .columns = std::min(end * kStrip, columns) - first,
           .depth = step->length,
           .left = {files + step->first, pitch},
           .right = problem.constants + (step->second - kConstant) + first * step->length,
           .out = {files + step->out + first, pitch}});
    });
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(files + row * pitch + problem.slots - problem.outputs, problem.outputs,
                problem.result + (top + row) * problem.outputs);
  }
}

Tensor row_program(const std::vector<Tensor>& inputs, const Tensor& steps, const Tensor& constants,
                   int64_t slots, int64_t outputs) {
  const ProgramCall call(inputs, steps, constants, slots, outputs);
  const ProgramProblem& problem = call.problem;
  for (int64_t at = 0; at < problem.step_count; ++at) {
    AVOID_CHECK(is_valid(problem.steps[at], problem), call.kOp, ": step ", at, " is out of range");
  }
  const int64_t pitch = padded(slots + kSlack) | kLine;  // odd in lines, to use all cache sets
  parallel(problem.batch, kBlockRows, [&](int64_t begin, int64_t end) {
    float* const files = workspace(Lifetime::kPiece, kBlockRows * pitch);
    with_lanes([&](auto lanes) {
      for (int64_t top = begin; top < end; top += kBlockRows) {
        run_block<lanes>(problem, top, std::min(kBlockRows, end - top), files, pitch);
      }
    });
  });
  return call.result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("row_program", TORCH_BOX(&row_program));
}

}  // namespace avoid
