# Each source file is a program that checks its own result, and so also a test.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(weft_sample_${name} "${source}")
  target_link_libraries(weft_sample_${name} PRIVATE weft::compiled)
  set_target_properties(weft_sample_${name} PROPERTIES OUTPUT_NAME ${name})
  add_test(NAME weft_sample_${name} COMMAND weft_sample_${name})
endforeach()

add_custom_target(weft_run_demo COMMAND weft_sample_demo USES_TERMINAL)
