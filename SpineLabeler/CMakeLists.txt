slicerMacroBuildScriptedModule(
  NAME SpineLabeler
  SCRIPTS SpineLabeler.py
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT SpineLabeler.py)
endif()
