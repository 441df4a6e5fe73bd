# The Python package. pip builds it through scikit-build-core, which sets SKBUILD. Any other build leaves it importable
# from this folder's build folder, and tests it there.

include(WeftPython)
if(weft_python_obstacle)
  weft_leave_out(WEFT_BUILD_PYTHON "the Python package" "${weft_python_obstacle}")
  if(WEFT_BUILD_TESTS)
    add_test(NAME weft_python_test COMMAND "${CMAKE_COMMAND}" -E echo "Skipped: ${weft_python_obstacle}")
    set_tests_properties(weft_python_test PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
  endif()
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
set(weft_cuda_major 0)
if(WEFT_HAS_CUDA)
  file(GLOB gpu_sources CONFIGURE_DEPENDS src/gpu/*.cpp src/cudnn/*.cpp)
  list(APPEND sources ${gpu_sources})
  set(weft_cuda_major ${CUDAToolkit_VERSION_MAJOR})
endif()

# weft/_libraries.py reads the C++ library's version from its real name, as in libstdc++.so.6.0.30.
find_file(weft_cxx_path libstdc++.so.6 PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES}
          NO_CACHE NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
set(weft_cxx_library "")
if(weft_cxx_path)
  file(REAL_PATH "${weft_cxx_path}" weft_cxx_path)
  cmake_path(GET weft_cxx_path FILENAME weft_cxx_library)
endif()

set(package "${CMAKE_CURRENT_BINARY_DIR}/weft")
configure_file(_build.py.in "${package}/_build.py" @ONLY)

nanobind_add_module(weft_python NB_DOMAIN weft NB_SUPPRESS_WARNINGS ${sources})
# nanobind's own sources are not held to Weft's warnings.
get_target_property(nanobind_library weft_python LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)
weft_compile_as_one(${nanobind_library})
weft_compile_as_one(weft_python)
target_link_libraries(weft_python PRIVATE weft::compiled)
if(WEFT_HAS_CUDA)
  target_link_libraries(weft_python PRIVATE weft::cudnn_frontend)
  target_compile_definitions(weft_python PRIVATE WEFT_BINDS_FRONTEND)
endif()
# Another module in the process may hold another version of Weft.
target_link_options(weft_python PRIVATE LINKER:--exclude-libs,ALL)
# The folders of the NVIDIA libraries that it was built with are its last resort: see weft/_libraries.py.
set_target_properties(weft_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>"
  INSTALL_RPATH_USE_LINK_PATH ON)

if(SKBUILD)
  install(TARGETS weft_python LIBRARY DESTINATION weft)
  install(FILES "${package}/_build.py" DESTINATION weft)
  return()
endif()

# Links, so that a change to a Python file needs no build.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/weft" weft/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/weft/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()

if(WEFT_BUILD_TESTS)
  add_test(NAME weft_python_test COMMAND "${weft_python}" -m pytest -q WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(weft_python_test PROPERTIES
    ENVIRONMENT_MODIFICATION "PYTHONPATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}")
endif()
