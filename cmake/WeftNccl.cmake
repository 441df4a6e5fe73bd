# NCCL, for the tests and the sample of weft/nccl.hpp. If there is one, this defines weft_nccl_ranks, which has what
# samples/tensor_parallel needs to run on GPUs.

# Installs NVIDIA's package for this CUDA into <folder>. conda-forge's needs a newer libstdc++ than g++ 12 has.
function(_weft_fetch_nccl folder)
  set(package nvidia-nccl-cu${CUDAToolkit_VERSION_MAJOR}==2.28.9)
  find_program(python NAMES ${Python_EXECUTABLE} python3 python NO_CACHE)
  message(STATUS "Weft: installing ${package} from PyPI")
  execute_process(
    COMMAND "${python}" -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all:
            --target "${folder}" ${package}
    RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(NOT status EQUAL 0)
    message(STATUS "Weft: could not install ${package} with pip: ${status}\n${log}")
    file(REMOVE_RECURSE "${folder}")
  endif()
endfunction()

set(weft_nccl_minimum 2.28)
find_package(NCCL ${weft_nccl_minimum} QUIET)

# It is some 200 MB, so only a build that requires it fetches it.
if(NOT NCCL_FOUND AND (WEFT_REQUIRE_ALL OR NOT WEFT_WITH_NCCL STREQUAL "AUTO"))
  set(weft_nccl_folder "${PROJECT_BINARY_DIR}/_deps/pip/NCCL")
  if(NOT EXISTS "${weft_nccl_folder}")
    _weft_fetch_nccl("${weft_nccl_folder}")
  endif()
  # An older NCCL may be in the cache.
  unset(NCCL_INCLUDE_DIR CACHE)
  unset(NCCL_LIBRARY CACHE)
  set(NCCL_ROOT "${weft_nccl_folder}/nvidia/nccl")
  find_package(NCCL ${weft_nccl_minimum} QUIET)
endif()

if(NOT NCCL_FOUND)
  weft_leave_out(WEFT_WITH_NCCL "the tests of weft/nccl.hpp, and the sample's run through it"
    "there is no NCCL ${weft_nccl_minimum} or newer. Install it, or set NCCL_ROOT to its folder")
  return()
endif()

message(STATUS "Weft: using NCCL ${NCCL_VERSION}")
add_library(weft_nccl_ranks INTERFACE)
target_compile_definitions(weft_nccl_ranks INTERFACE WEFT_SAMPLE_NCCL)
# CUDA::nvrtc would link the driver too.
target_link_libraries(weft_nccl_ranks INTERFACE NCCL::nccl "${CUDA_nvrtc_LIBRARY}")
