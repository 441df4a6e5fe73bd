# Defines weft::cuda, the NVIDIA libraries that plans call, once CUDAToolkit and CUDNN have been found.
# The target is imported, so an installed Weft remakes it from the libraries of the machine that uses it.

if(NOT TARGET weft::cuda)
  add_library(weft::cuda INTERFACE IMPORTED)
  # NVRTC goes by its path because CUDA::nvrtc also links the driver, and then a program could not start on a
  # machine with no GPU. The header-only NVTX calls dlopen.
  target_link_libraries(weft::cuda INTERFACE
    CUDNN::cudnn CUDA::cublasLt "${CUDA_nvrtc_LIBRARY}" CUDA::cudart ${CMAKE_DL_LIBS})
endif()
