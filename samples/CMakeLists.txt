# Each source file is a program that checks its own result, and so also a test.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(weft_sample_${name} "${source}")
  target_link_libraries(weft_sample_${name} PRIVATE weft::compiled)
  set_target_properties(weft_sample_${name} PROPERTIES OUTPUT_NAME ${name})
  weft_leave_unoptimised(weft_sample_${name})
  add_test(NAME weft_sample_${name} COMMAND weft_sample_${name})
endforeach()
if(TARGET weft_nccl_ranks)
  target_link_libraries(weft_sample_tensor_parallel PRIVATE weft_nccl_ranks)
endif()

add_custom_target(weft_run_demo USES_TERMINAL
  COMMAND "${CMAKE_COMMAND}" -E env "WEFT_CACHE_DIR=${weft_test_cache}" $<TARGET_FILE:weft_sample_demo>)

if(WEFT_BUILD_MODELS)
  weft_add_folder(models)
endif()
