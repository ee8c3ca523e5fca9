# Builds avoid_kernels' two binaries. setup.py runs this and passes TORCH_ROOT and SOURCE_HASH,
# and for the CUDA kernels CMAKE_CUDA_COMPILER and CMAKE_CUDA_ARCHITECTURES.
#
# Torch is used through its headers and libraries alone: find_package(Torch) wants a GPU toolchain
# whenever the wheel has CUDA. The stable ABI lets one build load under every torch from 2.10 on.
cmake_minimum_required(VERSION 3.24)
project(avoid_ext LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_SKIP_RPATH ON) # `import torch` has loaded libtorch before either binary is

# pybind11 reads the enabled languages, so this comes first. An nvcc that does not work stops the
# build here, where check_language would quietly leave the kernels out.
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  string(REPLACE ";" " " cuda_architectures "${CMAKE_CUDA_ARCHITECTURES}")
endif()

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

add_library(stable_torch INTERFACE)
target_include_directories(stable_torch INTERFACE csrc)
target_include_directories(stable_torch SYSTEM INTERFACE ${TORCH_ROOT}/include)
target_compile_definitions(stable_torch INTERFACE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_directories(stable_torch INTERFACE ${TORCH_ROOT}/lib)
target_link_libraries(stable_torch INTERFACE torch_cpu)

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/*/*_cpu.cpp)
pybind11_add_module(_native NO_EXTRAS csrc/module.cpp ${cpu_sources})
target_link_libraries(_native PRIVATE stable_torch Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(_native PRIVATE -Wall)
set_source_files_properties(csrc/module.cpp PROPERTIES COMPILE_DEFINITIONS
  "AVOID_SOURCE_HASH=\"${SOURCE_HASH}\";AVOID_CUDA_ARCHITECTURES=\"${cuda_architectures}\"")
install(TARGETS _native DESTINATION .)

file(GLOB lanes_sources CONFIGURE_DEPENDS csrc/*/*_lanes.cpp)
function(add_instruction_set lanes)
  add_library(lanes_${lanes} OBJECT ${lanes_sources})
  target_include_directories(lanes_${lanes} PRIVATE csrc)
  target_compile_definitions(lanes_${lanes} PRIVATE AVOID_LANES=${lanes})
  target_compile_options(lanes_${lanes} PRIVATE
    -Wall -ffp-contract=fast -fno-math-errno -fno-trapping-math ${ARGN})
  target_link_libraries(_native PRIVATE lanes_${lanes})
endfunction()
add_instruction_set(4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(8 -mavx2 -mfma)
  add_instruction_set(16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
endif()

# A library of its own, loaded only where torch has CUDA. Its one symbol from libtorch_cuda is bound
# at load time, so it also builds against a CPU-only torch.
# The CUDA runtime is linked in, because torch's may be of another major version.
if(CMAKE_CUDA_COMPILER)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/*/*_cuda.cu)
  add_library(avoid_cuda MODULE ${cuda_sources})
  set_target_properties(avoid_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
  target_compile_options(avoid_cuda PRIVATE -Xptxas=--warn-on-spills)
  target_compile_definitions(avoid_cuda PRIVATE USE_CUDA)
  target_link_libraries(avoid_cuda PRIVATE stable_torch)
  install(TARGETS avoid_cuda DESTINATION .)
endif()
