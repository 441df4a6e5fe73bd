weft_provide_cli11()

add_executable(weft_program weft.cpp arguments.cpp)
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(weft_program PRIVATE weft::compiled CLI11::CLI11)
set_target_properties(weft_program PROPERTIES OUTPUT_NAME weft INSTALL_RPATH_USE_LINK_PATH ON)
if(WEFT_INSTALL)
  install(TARGETS weft_program)
endif()

add_test(NAME weft_program
  COMMAND bash "${PROJECT_SOURCE_DIR}/test/tool/program_test.sh" $<TARGET_FILE:weft_program> "${PROJECT_SOURCE_DIR}/test/data")
