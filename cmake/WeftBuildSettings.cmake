# How Weft's own sources are built. These settings belong to the directory, so none reaches a user's targets.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${WEFT_WARNINGS_AS_ERRORS})
add_compile_options("$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-Wall;-Wextra;-Wpedantic;-Wshadow>")

# RUNPATH, unlike RPATH, yields to LD_LIBRARY_PATH, so a built program can be pointed at another cuDNN.
add_link_options("$<$<PLATFORM_ID:Linux>:LINKER:--enable-new-dtags>")

if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

# Compiles a target's sources as one unit. Most of a file's time goes to the templates of the ops, the same in each.
function(weft_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WEFT_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  # clang would find one file's locals shadowing another's constants.
  target_compile_options(${target} PRIVATE $<$<AND:$<CXX_COMPILER_ID:Clang>,$<BOOL:${WEFT_UNITY_BUILD}>>:-Wno-shadow>)
endfunction()

# For code that takes longer to compile than to run.
function(weft_leave_unoptimised target)
  target_compile_options(${target} PRIVATE -O0)
endfunction()

# Tests and samples get a plan cache of their own. ctest runs this script before any test, and they inherit the variable.
set(weft_test_cache "${PROJECT_BINARY_DIR}/plan_cache")
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/fresh_cache.cmake" @ONLY CONTENT [[
file(REMOVE_RECURSE "@weft_test_cache@")
set(ENV{WEFT_CACHE_DIR} "@weft_test_cache@")
]])

# Adds a folder whose tests use that cache.
function(weft_add_folder folder)
  add_subdirectory(${folder})
  set_property(DIRECTORY ${folder} APPEND PROPERTY TEST_INCLUDE_FILES "${PROJECT_BINARY_DIR}/fresh_cache.cmake")
endfunction()
