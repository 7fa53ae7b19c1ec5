# A stub of a Slicer build tree. Like Slicer's macro, this one installs the listed files under the calling
# directory into qt-scripted-modules.
set(Slicer_USE_FILE ${CMAKE_BINARY_DIR}/empty.cmake)
set(Slicer_EXTENSION_GENERATE_CONFIG ${Slicer_USE_FILE})
set(Slicer_EXTENSION_CPACK ${Slicer_USE_FILE})
file(TOUCH ${Slicer_USE_FILE})
include(CTest)

function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MODULE "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file IN LISTS MODULE_SCRIPTS MODULE_RESOURCES)
    if(NOT file MATCHES "^(\\.\\.|/)")
      get_filename_component(directory ${file} DIRECTORY)
      install(FILES ${file} DESTINATION qt-scripted-modules/${directory})
    endif()
  endforeach()
endfunction()

function(slicer_add_python_unittest)
  cmake_parse_arguments(TEST "" "SCRIPT" "" ${ARGN})
  add_test(NAME py_${TEST_SCRIPT} COMMAND ${CMAKE_COMMAND} -E true)
endfunction()
