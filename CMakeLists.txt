cmake_minimum_required(VERSION 3.24)
project(facedet_fast LANGUAGES CXX)

option(FACEDET_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FACEDET_AVX512 "On x86-64, also build the kernels for AVX-512" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_library(common_options INTERFACE)
target_include_directories(common_options INTERFACE csrc)
target_compile_options(common_options INTERFACE -Wall -Wextra -fno-math-errno)
if(FACEDET_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(common_options INTERFACE ${sanitizers} -O1 -g1)
  target_link_options(common_options INTERFACE ${sanitizers})
endif()

file(GLOB common_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp csrc/threads/*.cpp)
pybind11_add_module(_core NO_EXTRAS
  ${common_sources} csrc/dispatch.cpp csrc/scratch.cpp csrc/storage.cpp)
target_link_libraries(_core PRIVATE common_options Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB box_sources CONFIGURE_DEPENDS
  csrc/alignment/*.cpp csrc/boxes/*.cpp csrc/detector/*.cpp csrc/graph/*.cpp)
file(GLOB conv_sources CONFIGURE_DEPENDS csrc/conv/*.cpp)
# Box results must match torchvision's bit for bit; convolution wants every fused multiply-add.
set_source_files_properties(${box_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(${conv_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
# Where its inner loop happens to start changes a product's speed by up to 15%.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_property(SOURCE csrc/conv/gemm.cpp APPEND PROPERTY COMPILE_OPTIONS -falign-loops=64)
endif()

# Compiles every kernel into the namespace `name`, with the remaining arguments as flags.
function(add_instruction_set name)
  add_library(${name} OBJECT csrc/kernel_table.cpp ${box_sources} ${conv_sources})
  target_compile_definitions(${name} PRIVATE FACEDET_ISA=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE common_options)
  target_link_libraries(_core PRIVATE ${name})
endfunction()

# The compiler's target, which under CMAKE_OSX_ARCHITECTURES is not CMAKE_SYSTEM_PROCESSOR.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TARGET_IS_X86_64)
check_cxx_symbol_exists(__aarch64__ "" TARGET_IS_AARCH64)

add_instruction_set(baseline)
if(TARGET_IS_AARCH64)
  # Its products run only on a CPU that has these, and it shares no function with other files.
  # Left to reorder them, GCC loads every weight first and spills the sums.
  set_property(SOURCE csrc/conv/gemm_int8.cpp APPEND PROPERTY COMPILE_OPTIONS
    -march=armv8.2-a+dotprod "$<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>"
    "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>")
elseif(TARGET_IS_X86_64)
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2)
  add_instruction_set(avx2 ${avx2_flags})
  if(FACEDET_AVX512)
    add_instruction_set(avx512 ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
    set_source_files_properties(csrc/dispatch.cpp PROPERTIES COMPILE_DEFINITIONS FACEDET_AVX512)
  endif()
endif()

install(TARGETS _core DESTINATION facedet_fast)

add_subdirectory(csrc/cuda)
