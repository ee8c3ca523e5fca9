// Argument checks and allocation on libtorch's stable ABI, shared by all ops and devices.
#pragma once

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

inline Tensor allocate(const Tensor& beside, const Shape& shape, ScalarType type) {
  return torch::stable::new_empty(beside, shape, type);
}

}  // namespace avoid
