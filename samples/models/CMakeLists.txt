# These samples alone need libjpeg, libpng and PCRE2, and are left out where one is missing.
# Static libraries come first, so that the programs run wherever CUDA's libraries are.
set(CMAKE_FIND_LIBRARY_SUFFIXES .a ${CMAKE_FIND_LIBRARY_SUFFIXES})
find_package(JPEG QUIET)
find_package(PNG QUIET)
find_path(PCRE2_INCLUDE_DIR pcre2.h)
find_library(PCRE2_LIBRARY pcre2-8)
if(NOT (JPEG_FOUND AND PNG_FOUND AND PCRE2_INCLUDE_DIR AND PCRE2_LIBRARY))
  message(STATUS "Weft: leaving out samples/models, which needs libjpeg-dev, libpng-dev and libpcre2-dev")
  return()
endif()

add_library(weft_models INTERFACE)
target_include_directories(weft_models INTERFACE .)
target_include_directories(weft_models SYSTEM INTERFACE "${PCRE2_INCLUDE_DIR}")
target_link_libraries(weft_models INTERFACE
  weft::compiled nlohmann_json::nlohmann_json JPEG::JPEG PNG::PNG "${PCRE2_LIBRARY}")

foreach(name generate resnet50)
  add_executable(weft_sample_${name} ${name}.cpp)
  target_link_libraries(weft_sample_${name} PRIVATE weft_models)
  set_target_properties(weft_sample_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

if(WEFT_BUILD_TESTS)
  if(NOT TARGET Catch2::Catch2WithMain)
    find_package(Catch2 REQUIRED) # the copy that test/ has found or fetched
  endif()
  add_executable(weft_models_test test/models_test.cpp)
  target_link_libraries(weft_models_test PRIVATE weft_models Catch2::Catch2WithMain)
  target_compile_definitions(weft_models_test PRIVATE WEFT_MODELS_PROGRAMS="${CMAKE_CURRENT_BINARY_DIR}")
  weft_leave_unoptimised(weft_models_test)
  add_dependencies(weft_models_test weft_sample_generate weft_sample_resnet50)
  add_test(NAME weft_models_test COMMAND weft_models_test)
endif()
