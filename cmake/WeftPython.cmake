# Finds Python and nanobind for the extension module. If that fails, weft_python_obstacle says why.

# Makes a virtual environment that has the tests' requirements, unless they are as they were, and names its Python.
function(_weft_python_environment python obstacle)
  set(folder "${PROJECT_BINARY_DIR}/venv")
  set(requirements "${PROJECT_SOURCE_DIR}/test/python/requirements.txt")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${requirements}")
  file(SHA256 "${requirements}" digest)
  string(SHA256 digest "${digest} ${Python_EXECUTABLE}")
  set(${python} "${folder}/bin/python" PARENT_SCOPE)
  if(EXISTS "${folder}/${digest}")
    return()
  endif()

  message(STATUS "Weft: installing test/python/requirements.txt")
  execute_process(COMMAND "${Python_EXECUTABLE}" -m venv --clear "${folder}"
                  RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(status EQUAL 0)
    execute_process(COMMAND "${folder}/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile
                            --retries 1 --requirement "${requirements}"
                    RESULT_VARIABLE status OUTPUT_VARIABLE log ERROR_VARIABLE log)
  endif()
  if(status EQUAL 0)
    file(TOUCH "${folder}/${digest}")
  else()
    set(${obstacle} "test/python/requirements.txt could not be installed:\n${log}" PARENT_SCOPE)
  endif()
endfunction()

set(weft_python_obstacle "")
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
set(weft_python "${Python_EXECUTABLE}")
if(NOT Python_FOUND)
  set(weft_python_obstacle "there is no Python 3.11 or newer with its headers. On Debian, install python3-dev and python3-venv")
elseif(DLPack_VERSION AND DLPack_VERSION VERSION_LESS 1.3)
  set(weft_python_obstacle "it needs DLPack 1.3, and ${DLPack_VERSION} is installed")
elseif(WEFT_PYTHON_VENV AND NOT SKBUILD)
  _weft_python_environment(weft_python weft_python_obstacle)
endif()

if(NOT weft_python_obstacle)
  execute_process(COMMAND "${weft_python}" -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
  if(NOT nanobind_FOUND)
    set(weft_python_obstacle "${weft_python} has no nanobind")
  endif()
endif()
