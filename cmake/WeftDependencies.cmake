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

set(WEFT_HAS_CUDA OFF)
if(WEFT_WITH_CUDA)
  find_package(CUDAToolkit ${weft_cuda_minimum} QUIET)
  if(CUDAToolkit_FOUND)
    find_package(CUDNN ${weft_cudnn_minimum})
  endif()

  set(weft_needs "the CUDA Toolkit ${weft_cuda_minimum}+ (see CUDAToolkit_ROOT) and cuDNN ${weft_cudnn_minimum}+ (see CUDNN_ROOT)")
  if(CUDAToolkit_FOUND AND CUDNN_FOUND)
    message(STATUS "Weft: using CUDA ${CUDAToolkit_VERSION} and cuDNN ${CUDNN_VERSION}")
    include(WeftCudaTarget)
    set(WEFT_HAS_CUDA ON)
  elseif(WEFT_WITH_CUDA STREQUAL "AUTO")
    message(STATUS "Weft: building graphs and the CPU reference only; plans need ${weft_needs}")
  else()
    message(FATAL_ERROR "WEFT_WITH_CUDA=${WEFT_WITH_CUDA} needs ${weft_needs}")
  endif()
endif()
