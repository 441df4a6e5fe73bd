# A shared library, so that Python can load it and time Weft and PyTorch in one process.
file(GLOB workload_sources CONFIGURE_DEPENDS workloads/*.cpp)
if(workload_sources)
  add_library(weft_workloads SHARED ${workload_sources})
  target_link_libraries(weft_workloads PRIVATE weft::compiled)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(weft_benchmark_${name} "${source}")
  target_link_libraries(weft_benchmark_${name} PRIVATE weft::compiled)
  set_target_properties(weft_benchmark_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()
