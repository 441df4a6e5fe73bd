# Finds cuDNN, and defines CUDNN::cudnn and CUDNN_VERSION. Find CUDAToolkit first.
# It looks in CUDNN_ROOT, CMAKE_PREFIX_PATH, $CUDNN_PATH, the toolkit, the active conda environment, the system, and
# last in pip's nvidia-cudnn package.

include("${CMAKE_CURRENT_LIST_DIR}/WeftHeaderVersion.cmake")
include(FindPackageHandleStandardArgs)

# The folders of pip's package, as the project's Python sees them, or else the first on the PATH.
function(_cudnn_pip_folders result)
  find_program(_cudnn_python NAMES ${Python_EXECUTABLE} python3 python NO_CACHE)
  # While pip builds a wheel, it hides the installed packages through PYTHONPATH, which -E ignores.
  foreach(flags IN ITEMS -c -Ec)
    execute_process(COMMAND "${_cudnn_python}" ${flags} "import nvidia.cudnn as c; print(*c.__path__, sep=';')"
                    OUTPUT_VARIABLE ${result} OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    if(${result})
      break()
    endif()
  endforeach()
  return(PROPAGATE ${result})
endfunction()

if(NOT CUDNN_INCLUDE_DIR)
  _cudnn_pip_folders(_cudnn_pip)
  find_path(CUDNN_INCLUDE_DIR cudnn_version.h
    HINTS $ENV{CUDNN_PATH} ${CUDAToolkit_INCLUDE_DIRS} $ENV{CONDA_PREFIX}
    PATHS ${_cudnn_pip}
    PATH_SUFFIXES include)
endif()

if(CUDNN_INCLUDE_DIR)
  weft_header_version(CUDNN_VERSION "${CUDNN_INCLUDE_DIR}/cudnn_version.h" CUDNN_MAJOR CUDNN_MINOR CUDNN_PATCHLEVEL)
  # Prefer the library beside these headers. pip's package has only the versioned name.
  cmake_path(GET CUDNN_INCLUDE_DIR PARENT_PATH _cudnn_prefix)
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR HINTS "${_cudnn_prefix}" PATH_SUFFIXES lib lib64)
endif()
mark_as_advanced(CUDNN_INCLUDE_DIR CUDNN_LIBRARY)
find_package_handle_standard_args(CUDNN REQUIRED_VARS CUDNN_LIBRARY CUDNN_INCLUDE_DIR VERSION_VAR CUDNN_VERSION)

if(CUDNN_FOUND AND NOT TARGET CUDNN::cudnn)
  add_library(CUDNN::cudnn UNKNOWN IMPORTED)
  set_target_properties(CUDNN::cudnn PROPERTIES
    IMPORTED_LOCATION "${CUDNN_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${CUDNN_INCLUDE_DIR}")
endif()
