# Installs a relocatable package: no installed file holds a path of the machine that built it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(weft_package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/weft")

install(DIRECTORY include/weft TYPE INCLUDE PATTERN .clang-tidy EXCLUDE)
install(FILES LICENSE TYPE DOC)
install(TARGETS weft weft_compiled EXPORT weftTargets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
if(TARGET weft_cudnn_frontend)
  install(TARGETS weft_cudnn_frontend EXPORT weftTargets
    INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/weft/frontend/api")
endif()
install(EXPORT weftTargets NAMESPACE weft:: DESTINATION "${weft_package_dir}")

# A fetched dependency lives in the build folder, so its headers are installed too. A folder of Weft's own keeps them
# from overwriting another copy in the same prefix.
function(weft_install_if_fetched package folder)
  if(WEFT_${package}_FETCHED)
    set(destination "${CMAKE_INSTALL_INCLUDEDIR}/weft/third_party")
    install(DIRECTORY "${WEFT_${package}_FETCHED}/include/${folder}" DESTINATION "${destination}")
    target_include_directories(weft INTERFACE "$<INSTALL_INTERFACE:${destination}>")
  endif()
endfunction()
weft_install_if_fetched(DLPack dlpack)
weft_install_if_fetched(nlohmann_json nlohmann)

# A program written against a release works with every later one.
write_basic_package_version_file(package/weftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

string(COMPARE EQUAL "${WEFT_DLPack_FETCHED}" "" weft_needs_dlpack)
string(COMPARE EQUAL "${WEFT_nlohmann_json_FETCHED}" "" weft_needs_json)
configure_file(cmake/weftConfig.cmake.in package/weftConfig.cmake @ONLY)

install(
  FILES "${PROJECT_BINARY_DIR}/package/weftConfig.cmake" "${PROJECT_BINARY_DIR}/package/weftConfigVersion.cmake"
        cmake/FindCUDNN.cmake cmake/FindDLPack.cmake cmake/WeftCudaTarget.cmake cmake/WeftHeaderVersion.cmake
  DESTINATION "${weft_package_dir}")
