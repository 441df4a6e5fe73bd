# Finds what the library itself needs, and sets WEFT_HAS_CUDA.

include(WeftProvide)

# The oldest versions that work. The installed package asks for the same ones.
set(weft_dlpack_minimum 1.1)
if(SKBUILD)
  set(weft_dlpack_minimum 1.3)  # the Python package needs its exchange API
endif()
set(weft_json_minimum 3.11)
set(weft_cuda_minimum 12.8)
set(weft_cudnn_minimum 9.14)

find_package(Threads REQUIRED)

# SOURCE_SUBDIR names a folder with no CMakeLists.txt: DLPack's own would add its install rules to Weft's.
weft_provide(DLPack ${weft_dlpack_minimum} TARGET dlpack::dlpack
  CONDA dlpack=1.3
  GIT GIT_REPOSITORY https://github.com/dmlc/dlpack.git GIT_TAG v1.3 SOURCE_SUBDIR include)

weft_provide(nlohmann_json ${weft_json_minimum} TARGET nlohmann_json::nlohmann_json
  CONDA nlohmann_json=3.12.0
  GIT GIT_REPOSITORY https://github.com/nlohmann/json.git GIT_TAG v3.12.0)

# For the folders that have a program with a command line.
macro(weft_provide_cli11)
  weft_provide(CLI11 2.4 TARGET CLI11::CLI11
    CONDA cli11=2.6.2
    GIT GIT_REPOSITORY https://github.com/CLIUtils/CLI11.git GIT_TAG v2.6.2)
endmacro()

set(WEFT_HAS_CUDA OFF)
if(WEFT_WITH_CUDA)
  find_package(CUDAToolkit ${weft_cuda_minimum} QUIET)
  if(CUDAToolkit_FOUND)
    find_package(CUDNN ${weft_cudnn_minimum})
  endif()

  if(CUDAToolkit_FOUND AND CUDNN_FOUND)
    message(STATUS "Weft: using CUDA ${CUDAToolkit_VERSION} and cuDNN ${CUDNN_VERSION}")
    include(WeftCudaTarget)
    set(WEFT_HAS_CUDA ON)
  elseif(CUDAToolkit_FOUND)
    weft_leave_out(WEFT_WITH_CUDA "plans"
      "there is no cuDNN ${weft_cudnn_minimum} or newer. Install it, or set CUDNN_ROOT to its folder")
  else()
    weft_leave_out(WEFT_WITH_CUDA "plans"
      "there is no CUDA Toolkit ${weft_cuda_minimum} or newer. Install it, or set CUDAToolkit_ROOT to its folder")
  endif()
endif()
