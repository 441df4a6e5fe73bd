# A shared library, so that Python can load it and time Weft and PyTorch in one process.
file(GLOB workload_sources CONFIGURE_DEPENDS workloads/*.cpp)
if(workload_sources)
  add_library(weft_workloads SHARED ${workload_sources})
  target_link_libraries(weft_workloads PRIVATE weft::compiled)
  # It exports only its C interface. Otherwise two builds in one process would share their inline functions' statics.
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/workloads/exports.map")
  target_link_options(weft_workloads PRIVATE "LINKER:--version-script=${exports}")
  set_target_properties(weft_workloads PROPERTIES LINK_DEPENDS "${exports}")
  weft_compile_as_one(weft_workloads)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(weft_benchmark_${name} "${source}")
  target_link_libraries(weft_benchmark_${name} PRIVATE weft::compiled)
  set_target_properties(weft_benchmark_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()
