include_guard()
include(FetchContent)

# Installs the conda-forge package <spec> alone into <prefix>. On failure, <prefix> does not exist.
function(_weft_conda_install prefix spec)
  find_program(WEFT_CONDA NAMES micromamba mamba conda DOC "Fetches missing dependencies; OFF to use git instead")
  if(NOT WEFT_CONDA)
    return()
  endif()
  message(STATUS "Weft: installing ${spec} from conda-forge")
  # --no-deps keeps conda's C++ runtime out, where it could shadow the compiler's.
  # The package cache is this build's own: micromamba fails if another build rewrites the index while it reads.
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env "CONDA_PKGS_DIRS=${PROJECT_BINARY_DIR}/_deps/conda/cache"
            "${WEFT_CONDA}" create --yes --quiet --no-deps --override-channels --channel conda-forge
            --prefix "${prefix}" "${spec}"
    RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(NOT status EQUAL 0)
    message(STATUS "Weft: could not install ${spec}, so trying git:\n${log}")
    file(REMOVE_RECURSE "${prefix}")
  endif()
endfunction()

# weft_provide(<package> <minimum version> TARGET <target> CONDA <spec> GIT <FetchContent arguments>...)
# Defines <target> from the first source that has it: the parent project, an installed package, conda-forge, git.
# If Weft had to fetch the package, WEFT_<package>_FETCHED is the folder that it is in.
function(weft_provide package version)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "TARGET;CONDA" "GIT")
  if(TARGET ${arg_TARGET})
    return()
  endif()

  # Once this folder exists, find_package's cache points into it, and its copy would pass for an installed one.
  set(root "${PROJECT_BINARY_DIR}/_deps/conda/${package}")
  if(NOT EXISTS "${root}/include")
    find_package(${package} ${version} QUIET)
    if(${package}_FOUND)
      return()
    endif()
    _weft_conda_install("${root}" "${arg_CONDA}")
  endif()

  if(NOT EXISTS "${root}")
    set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
    FetchContent_Declare(${package} ${arg_GIT} GIT_SHALLOW ON SYSTEM)
    FetchContent_MakeAvailable(${package})
    FetchContent_GetProperties(${package} SOURCE_DIR root)
  endif()

  if(NOT TARGET ${arg_TARGET})
    set(${package}_ROOT "${root}")
    find_package(${package} ${version} REQUIRED)
  endif()
  set(WEFT_${package}_FETCHED "${root}" PARENT_SCOPE)
endfunction()

# weft_leave_out(<option> <part> <obstacle>)
# Reports that a part of Weft cannot be built. That is an error, unless its <option> is AUTO and WEFT_REQUIRE_ALL is off.
function(weft_leave_out option part obstacle)
  if(${option} STREQUAL "AUTO" AND NOT WEFT_REQUIRE_ALL)
    message(STATUS "Weft: leaving out ${part}: ${obstacle}")
  else()
    # Configuring goes on, so that one run names all that is missing.
    message(SEND_ERROR "Weft cannot build ${part}: ${obstacle}\nTo do without, configure once with -D${option}=OFF.")
  endif()
endfunction()

# weft_link_headers(<interface library> <package> <target>)
# Links a header-only package from weft_provide. A fetched one is left out of the exported target, because the
# installed package carries its headers instead.
function(weft_link_headers library package target)
  if(WEFT_${package}_FETCHED)
    set(target "$<BUILD_INTERFACE:${target}>")
  endif()
  target_link_libraries(${library} INTERFACE ${target})
endfunction()
