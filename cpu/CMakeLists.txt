cmake_minimum_required(VERSION 3.20)
project(jax_ops LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SHARED_MODULE_PREFIX "")
# Neither flag changes a value. They let the compiler vectorise square roots and selects.
add_compile_options(-fno-math-errno -fno-trapping-math -Wall -Wextra)
include_directories(.)

if(NOT XLA_INCLUDE_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0], end='/include')"
    OUTPUT_VARIABLE XLA_INCLUDE_DIR COMMAND_ERROR_IS_FATAL ANY)
endif()

# Target names hold this digest, so that no program ever runs on kernels other than its own.
file(GLOB_RECURSE sources *.cc *.h)
foreach(source ${sources})
  file(SHA256 ${source} hash)
  string(SHA256 digest "${digest}${hash}")
endforeach()
string(SUBSTRING ${digest} 0 8 digest)
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})

add_library(runtime OBJECT runtime/handlers.cc runtime/identity.cc runtime/workers.cc)
target_include_directories(runtime SYSTEM PRIVATE ${XLA_INCLUDE_DIR})
set_source_files_properties(runtime/identity.cc PROPERTIES
  COMPILE_DEFINITIONS BUILD_ID="${SKBUILD_PROJECT_VERSION}.${digest}")

file(GLOB kernels */*.cc)
list(FILTER kernels EXCLUDE REGEX "/runtime/[^/]*$")

# A library for each instruction set. Within a single one, the linker could hand the baseline
# another set's copy of an inline function.
function(add_kernels instruction_set)
  set(name jax_ops_cpu_${instruction_set})
  add_library(${name} MODULE ${kernels})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE runtime)
  install(TARGETS ${name} LIBRARY DESTINATION jax_ops/native)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT BASELINE_ONLY)
  # Few of these CPUs lack AVX2, so the baseline is not worth the time that -O3 takes to compile.
  add_kernels(baseline $<$<CONFIG:Release>:-O2> -ftree-vectorize)
  set(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avx2 ${avx2})
  add_kernels(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
else()
  add_kernels(baseline)
endif()
