# Builds a firmware folder's self-test for this computer, with the runtime in ExecuTorch's wheel:
#
#   cmake -S examples/firmware -B build -DFIRMWARE="$PWD/firmware"
#   cmake --build build && build/self_test

cmake_minimum_required(VERSION 3.18)
project(self_test CXX)

set(FIRMWARE "" CACHE PATH "The folder that --firmware has written")
set(MODEL_KERNELS_ARE_REGISTERED ON)  # The wheel's libraries have all but the Cortex-M ones.
include("${FIRMWARE}/model.cmake")

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import executorch; print(list(executorch.__path__)[0], end='')"
  OUTPUT_VARIABLE wheel)
if(NOT EXISTS "${wheel}/lib/libexecutorch.so")
  message(FATAL_ERROR "${Python_EXECUTABLE} has no Linux wheel of ExecuTorch. Set Python_EXECUTABLE.")
endif()

add_executable(self_test main.cpp litert_backend.cpp)
target_compile_features(self_test PRIVATE cxx_std_17)
target_include_directories(self_test PRIVATE "${MODEL_INCLUDE_DIR}")
target_include_directories(self_test SYSTEM PRIVATE
  "${wheel}/include" "${wheel}/include/executorch/runtime/core/portable_type/c10")
target_compile_definitions(self_test PRIVATE
  C10_USING_CUSTOM_GENERATED_MACROS
  NEUTRON_ALLOW_HOST_PROGRAM
  PYTHON="${Python_EXECUTABLE}"
  LITERT_SERVER="${CMAKE_CURRENT_SOURCE_DIR}/litert_server.py")
target_link_directories(self_test PRIVATE "${wheel}/lib")
# The kernels register themselves, so nothing refers to their libraries.
target_link_options(self_test PRIVATE "LINKER:--no-as-needed")
target_link_libraries(self_test PRIVATE
  executorch executorch_kernels_optimized executorch_kernels_quantized)
