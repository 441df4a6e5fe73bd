# Defines weft::cuda, the NVIDIA libraries that plans call, once CUDAToolkit and CUDNN have been found.
# The target is imported, so an installed Weft remakes it from the libraries of the machine that uses it.

if(NOT TARGET weft::cuda)
  add_library(weft::cuda INTERFACE IMPORTED)
  # NVRTC and NVTX are loaded with dlopen. Nothing links the driver, so a program starts on a machine with no GPU.
  target_link_libraries(weft::cuda INTERFACE
    CUDNN::cudnn CUDA::cublasLt CUDA::cudart ${CMAKE_DL_LIBS})
endif()
