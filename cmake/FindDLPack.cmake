# Finds DLPack's one header, and defines dlpack::dlpack and DLPack_VERSION.
# The version is read from the header: DLPack's own CMake package says 0.6 even in release 1.3.

include("${CMAKE_CURRENT_LIST_DIR}/WeftHeaderVersion.cmake")
include(FindPackageHandleStandardArgs)

function(_dlpack_version result folder)
  weft_header_version(${result} "${folder}/dlpack/dlpack.h" DLPACK_MAJOR_VERSION DLPACK_MINOR_VERSION)
  return(PROPAGATE ${result})
endfunction()

# Passes over an old copy, such as Debian 12's, so that it cannot hide a newer one.
function(_dlpack_is_new_enough result folder)
  _dlpack_version(version "${folder}")
  if(version VERSION_LESS DLPack_FIND_VERSION)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(NOT DLPack_INCLUDE_DIR)
  find_path(DLPack_INCLUDE_DIR dlpack/dlpack.h VALIDATOR _dlpack_is_new_enough NO_CACHE)
endif()
if(DLPack_INCLUDE_DIR)
  _dlpack_version(DLPack_VERSION "${DLPack_INCLUDE_DIR}")
endif()
find_package_handle_standard_args(DLPack REQUIRED_VARS DLPack_INCLUDE_DIR VERSION_VAR DLPack_VERSION)

if(DLPack_FOUND AND NOT TARGET dlpack::dlpack)
  add_library(dlpack::dlpack INTERFACE IMPORTED)
  target_include_directories(dlpack::dlpack INTERFACE "${DLPack_INCLUDE_DIR}")
endif()
