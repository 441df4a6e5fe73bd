# A user's project, which .ci/package builds. It takes Weft from the git repository WEFT_URL, or else finds it installed.
cmake_minimum_required(VERSION 3.25)
project(weft_user LANGUAGES CXX)

if(WEFT_URL)
  include(FetchContent)
  FetchContent_Declare(weft GIT_REPOSITORY "${WEFT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(weft)
else()
  find_package(weft REQUIRED)
endif()

set(USES weft compiled CACHE STRING "The targets of Weft to try")
enable_testing()
foreach(target IN LISTS USES)
  add_executable(uses_${target} main.cpp)
  target_link_libraries(uses_${target} PRIVATE weft::${target})
  add_test(NAME uses_${target} COMMAND uses_${target})
endforeach()

# A file that is written for cudnn-frontend has to compile and link too.
if(TARGET weft::cudnn_frontend AND TARGET uses_compiled)
  target_sources(uses_compiled PRIVATE ../../benchmarks/compile_time/frontend.cpp)
  target_link_libraries(uses_compiled PRIVATE weft::cudnn_frontend)
endif()
