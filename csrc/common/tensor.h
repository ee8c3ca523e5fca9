// Argument checks and allocation on libtorch's stable ABI, shared by all ops and devices.
#pragma once

#include <sys/mman.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

// The message is built only on failure, and carries no source location: it is for users.
#define AVOID_CHECK(condition, ...)               \
  do {                                            \
    if (!(condition)) ::avoid::fail(__VA_ARGS__); \
  } while (false)

namespace avoid {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = std::vector<int64_t>;

// Python sees std::invalid_argument as ValueError.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

inline Shape shape_of(const Tensor& tensor) { return tensor.sizes().vec(); }

inline std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

inline std::string describe(const Tensor& tensor) {
  return torch::headeronly::toString(tensor.scalar_type()) + describe(shape_of(tensor));
}

inline std::string describe_device(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "another device";
}

inline void check_same_device(const char* op, const std::string& name, const Tensor& tensor,
                              const char* reference_name, const Tensor& reference) {
  AVOID_CHECK(tensor.device() == reference.device(), op, ": ", name, " is on ",
              describe_device(tensor), " but ", reference_name, " is on ",
              describe_device(reference));
}

inline void check_float32(const char* op, const std::string& name, const Tensor& tensor,
                          const Shape& shape) {
  AVOID_CHECK(tensor.scalar_type() == ScalarType::Float && shape_of(tensor) == shape, op, ": ",
              name, " must be float32 of shape ", describe(shape), ", got ", describe(tensor));
}

inline Tensor dense(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

// The C library often maps a large allocation afresh, and faulting it in 4 KB at a time takes
// longer than most ops do. The advice covers only pages that lie within the tensor.
inline void prefer_huge_pages(const Tensor& tensor) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t bytes = tensor.numel() * tensor.element_size();
  if (bytes < 2 * kHugePage || !tensor.is_cpu()) return;
  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  const uintptr_t first = (address + kHugePage - 1) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(first), (address + bytes - first) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
}

inline Tensor allocate(const Tensor& beside, const Shape& shape, ScalarType type) {
  const Tensor tensor = torch::stable::new_empty(beside, shape, type);
  prefer_huge_pages(tensor);
  return tensor;
}

}  // namespace avoid
