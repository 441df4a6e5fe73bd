# Finds NCCL, and defines NCCL::nccl and NCCL_VERSION. Find CUDAToolkit first.
# It looks in NCCL_ROOT, CMAKE_PREFIX_PATH, the toolkit, the active conda environment and the system.

include("${CMAKE_CURRENT_LIST_DIR}/WeftHeaderVersion.cmake")
include(FindPackageHandleStandardArgs)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} $ENV{CONDA_PREFIX} PATH_SUFFIXES include)
if(NCCL_INCLUDE_DIR)
  weft_header_version(NCCL_VERSION "${NCCL_INCLUDE_DIR}/nccl.h" NCCL_MAJOR NCCL_MINOR NCCL_PATCH)
  # Prefer the library beside this header. pip's package has only the versioned name.
  cmake_path(GET NCCL_INCLUDE_DIR PARENT_PATH _nccl_prefix)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS "${_nccl_prefix}" PATH_SUFFIXES lib lib64)
endif()
mark_as_advanced(NCCL_INCLUDE_DIR NCCL_LIBRARY)
find_package_handle_standard_args(NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR VERSION_VAR NCCL_VERSION)

if(NCCL_FOUND AND NOT TARGET NCCL::nccl)
  add_library(NCCL::nccl UNKNOWN IMPORTED)
  set_target_properties(NCCL::nccl PROPERTIES
    IMPORTED_LOCATION "${NCCL_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${NCCL_INCLUDE_DIR}")
endif()
