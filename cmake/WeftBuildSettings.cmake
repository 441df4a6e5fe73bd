# How Weft's own sources are built. These settings belong to the directory, so none reaches a user's targets.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${WEFT_WARNINGS_AS_ERRORS})
add_compile_options("$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-Wall;-Wextra;-Wpedantic;-Wshadow>")

# RUNPATH, unlike RPATH, yields to LD_LIBRARY_PATH, so a built program can be pointed at another cuDNN.
add_link_options("$<$<PLATFORM_ID:Linux>:LINKER:--enable-new-dtags>")
