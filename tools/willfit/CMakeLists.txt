add_executable(willfit Main.cpp)
target_link_libraries(willfit PRIVATE WillfitDriver)
willfit_link_statically(willfit WillfitUnarchived)
willfit_stand_alone(willfit)
target_compile_definitions(willfit PRIVATE WILLFIT_VERSION="${PROJECT_VERSION}")

# `import --torch` looks for the Python package relative to the program, here as in an install.
set(python_folder share/willfit/python)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${python_folder})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tools/python/willfit
  ${PROJECT_BINARY_DIR}/${python_folder}/willfit SYMBOLIC)
