# The optional module facedet_fast._cuda. The package works without it.
option(FACEDET_CUDA "Build the CUDA NMS module when nvcc is found" ON)
if(NOT FACEDET_CUDA)
  return()
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc that works with this host compiler: skipping facedet_fast._cuda")
  return()
endif()

# Machine code for Ampere, Ada and Hopper, and PTX for the other cards from Turing on.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90)
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 11.8)
  message(STATUS "nvcc is older than 11.8: skipping facedet_fast._cuda")
  return()
endif()

pybind11_add_module(_cuda NO_EXTRAS bindings.cpp nms.cu)
set_target_properties(_cuda PROPERTIES CXX_STANDARD 20 CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-lineinfo>")
install(TARGETS _cuda DESTINATION facedet_fast)
