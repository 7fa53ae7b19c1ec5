cmake_minimum_required(VERSION 3.28)

project(SpineLabeler)

set(EXTENSION_HOMEPAGE "https://example.org/SpineLabeler")
set(EXTENSION_CONTRIBUTORS "SpineLabeler contributors")
set(EXTENSION_DESCRIPTION "Finds the vertebrae in an MR or CT scan, names them, and says when it is unsure.")
set(EXTENSION_ICONURL "https://example.org/SpineLabeler/Resources/Icons/SpinePhantom.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SpineLabeler/docs/images/panel.png")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(SpineLabeler)

# The library and the resources are built from here, so that they are installed beside the module file.
# Slicer's macro silently leaves out files that lie above the calling directory.
file(GLOB_RECURSE library_scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} SpineLabelerLib/*.py)
file(GLOB_RECURSE library_resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  SpineLabelerLib/*.css
  SpineLabelerLib/*.html
  SpineLabelerLib/*.js
  SpineLabelerLib/*.json
  SpineLabelerLib/*.npz
  SpineLabelerLib/*.onnx
  Resources/*
  )
slicerMacroBuildScriptedModule(
  NAME SpineLabelerLib
  SCRIPTS ${library_scripts}
  RESOURCES ${library_resources}
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
