// attention on the CPU: each head's keys and values are packed, and then blocks of queries spread
// over the threads.
#include "attention/attention_lanes.h"
#include "common/dispatch.h"
#include "common/tensor.h"
#include "common/threads.h"

namespace avoid {
namespace {

void attend_image(const float* data, float* out, int64_t tokens, int64_t heads, int64_t size,
                  bool reduced) {
  const int64_t width = heads * size, pitch = 3 * width;
  const int64_t room = padded(tokens) * size >> reduced;
  float* const packed = workspace(Lifetime::kCall, 2 * heads * room);
  const int64_t blocks = padded(tokens, kQueryRows) / kQueryRows;
  with_lanes(reduced, [&](auto lanes) {
    parallel(2 * heads, 1, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) {
        const float* const source = data + width + at * size;
        const Matrix matrix = at < heads ? Matrix{source, size, tokens, 1, pitch}
                                         : Matrix{source, tokens, size, pitch, 1};
        const int64_t words = (matrix.depth + reduced) >> reduced;
        pack<lanes>(matrix, {packed + at * room, words, 0, words, reduced}, 0, matrix.columns);
      }
    });
    parallel(heads * blocks, 1, [&](int64_t begin, int64_t end) {
      float* const scratch =
          workspace(Lifetime::kPiece, kQueryRows * (padded(tokens) + kLine + size));
      for (int64_t at = begin; at < end; ++at) {
        const int64_t head = at / blocks;
        attend<lanes>({data + head * size, packed + head * room, packed + (heads + head) * room,
                       out + head * size, tokens, size, pitch, width, reduced},
                      at % blocks * kQueryRows, scratch);
      }
    });
  });
}

Tensor attention(const Tensor& qkv, int64_t heads, bool reduced) {
  AVOID_CHECK(qkv.dim() == 3 && qkv.scalar_type() == ScalarType::Float && heads > 0 &&
                  qkv.size(2) > 0 && qkv.size(2) % (3 * heads * kLine) == 0,
              "attention: qkv must be float32 of shape [B, T, 3 * heads * size], with a size that ",
              kLine, " divides, got ", describe(qkv), " for ", heads, " heads");
  const int64_t batch = qkv.size(0), tokens = qkv.size(1), width = qkv.size(2) / 3;
  const Tensor held = dense(qkv), result = allocate(qkv, {batch, tokens, width}, ScalarType::Float);
  for (int64_t image = 0; image < batch; ++image) {
    attend_image(held.const_data_ptr<float>() + image * tokens * 3 * width,
                 result.mutable_data_ptr<float>() + image * tokens * width, tokens, heads,
                 width / heads, reduced);
  }
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(avoid_ext, CPU, library) {
  library.impl("attention", TORCH_BOX(&attention));
}

}  // namespace avoid
