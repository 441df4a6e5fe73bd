# SKIP arrived in Catch2 3.3. Newer conda-forge builds than this one need a newer libstdc++ than g++ 12 has.
weft_provide(Catch2 3.3 TARGET Catch2::Catch2WithMain
  CONDA catch2=3.5.4
  GIT GIT_REPOSITORY https://github.com/catchorg/Catch2.git GIT_TAG v3.5.4)

add_library(weft_test_base INTERFACE)
target_include_directories(weft_test_base INTERFACE .)
target_compile_definitions(weft_test_base INTERFACE WEFT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
if(WEFT_SANITIZE)
  target_compile_definitions(weft_test_base INTERFACE WEFT_TEST_SANITIZED)
endif()
target_link_libraries(weft_test_base INTERFACE weft::compiled Catch2::Catch2)

# Unlike the test cases, this is fully optimised: it fills and compares whole tensors.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(weft_test_support OBJECT ${support_sources})
target_link_libraries(weft_test_support PUBLIC weft_test_base)
weft_compile_as_one(weft_test_support)

set(WEFT_TEST_FILTER "" CACHE STRING "The test cases that ctest runs, as a Catch2 test spec; all if empty")

# weft_add_test(<name> <folder>...)
# One Catch2 program from the sources under the folders.
function(weft_add_test name)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name}_cases OBJECT ${sources})
  target_link_libraries(${name}_cases PRIVATE weft_test_base)
  weft_compile_as_one(${name}_cases)
  weft_leave_unoptimised(${name}_cases)
  # The linker keeps the first copy of each inline function, so the optimised code goes first.
  add_executable(${name} $<TARGET_OBJECTS:weft_test_support> $<TARGET_OBJECTS:${name}_cases>)
  target_link_libraries(${name} PRIVATE weft_test_base Catch2::Catch2WithMain)

  add_test(NAME ${name} COMMAND ${name} ${WEFT_TEST_FILTER} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  # This is the summary when every case skipped. The exit code would not do: it is 4, as it is for four failures.
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "test cases: +[0-9]+ \\| +[0-9]+ skipped\n")
endfunction()

weft_add_test(weft_test core ops graph reference planner cache json collectives weights)
if(WEFT_HAS_CUDA)
  weft_add_test(weft_engine_test engines)
  weft_add_test(weft_gpu_test gpu)

  # The same cases run on the reference, and then on the GPU. They need none of the support code.
  file(GLOB frontend_sources CONFIGURE_DEPENDS frontend/*.cpp)
  add_executable(weft_frontend_test ${frontend_sources})
  target_link_libraries(weft_frontend_test PRIVATE weft_test_base weft::cudnn_frontend Catch2::Catch2WithMain)
  weft_compile_as_one(weft_frontend_test)
  weft_leave_unoptimised(weft_frontend_test)
  add_test(NAME weft_frontend_test COMMAND weft_frontend_test)
  add_test(NAME weft_frontend_gpu_test COMMAND weft_frontend_test)
  set_tests_properties(weft_frontend_gpu_test PROPERTIES
    ENVIRONMENT WEFT_TEST_ON_GPU=1 SKIP_REGULAR_EXPRESSION "test cases: +[0-9]+ \\| +[0-9]+ skipped\n")

  # The tests compile generated kernels for the host, and load them.
  set(kernel_flags "")
  if(WEFT_SANITIZE MATCHES address)
    # ASan cannot follow the stacks of the simulator's fibers.
    set(kernel_flags "-fsanitize=address -g1 $<IF:$<CXX_COMPILER_ID:GNU>,--param=,-mllvm ->asan-stack=0")
  endif()
  target_compile_definitions(weft_engine_test_cases PRIVATE
    WEFT_TEST_CXX="${CMAKE_CXX_COMPILER}" WEFT_TEST_CXX_FLAGS="${kernel_flags}")

  # cuDNN says what it supports with no GPU, provided that it can load something named like the driver.
  find_file(WEFT_DRIVER_STUB stubs/libcuda.so HINTS "${CUDAToolkit_LIBRARY_DIR}" NO_CMAKE_SYSTEM_PATH)
  if(WEFT_DRIVER_STUB)
    set(stub_dir "${CMAKE_CURRENT_BINARY_DIR}/driver_stub")
    file(MAKE_DIRECTORY "${stub_dir}")
    file(CREATE_LINK "${WEFT_DRIVER_STUB}" "${stub_dir}/libcuda.so.1" SYMBOLIC)
    set_tests_properties(weft_engine_test PROPERTIES
      ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:${stub_dir}")
  else()
    message(STATUS "Weft: the toolkit has no stubs/libcuda.so, so weft_engine_test needs a real driver")
  endif()
endif()

if(TARGET weft_nccl_ranks)
  # This program has stand-ins for NCCL's functions, so it takes only their header.
  weft_add_test(weft_nccl_test nccl)
  target_include_directories(weft_nccl_test_cases SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")

  weft_add_test(weft_ranks_test ranks)
  target_link_libraries(weft_ranks_test_cases PRIVATE weft_nccl_ranks)
  target_link_libraries(weft_ranks_test PRIVATE weft_nccl_ranks)
endif()

# Two files that both include everything: a definition that lacks `inline` fails to link.
file(GLOB header_only_sources CONFIGURE_DEPENDS header_only/*.cpp)
add_executable(weft_header_only_test ${header_only_sources})
target_link_libraries(weft_header_only_test PRIVATE weft::weft)
weft_leave_unoptimised(weft_header_only_test)
add_test(NAME weft_header_only_test COMMAND weft_header_only_test)
