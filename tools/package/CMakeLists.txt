# What an install holds, and the packages made of it. docs/install.md describes them.

# The program finds `share` beside its `bin`, so only the prefix can be chosen. pip lays a wheel's
# scripts and data out in the same way.
set(bin bin)
set(share share)
if(SKBUILD)
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(share ${SKBUILD_DATA_DIR}/share)
endif()

install(TARGETS willfit RUNTIME DESTINATION ${bin})
foreach(helper willfit-hdf5 willfit-hub)
  if(TARGET ${helper})
    install(TARGETS ${helper} RUNTIME DESTINATION ${bin})
  endif()
endforeach()
install(DIRECTORY ../python/willfit DESTINATION ${share}/willfit/python PATTERN __pycache__ EXCLUDE)
install(DIRECTORY ../zoo ../vim DESTINATION ${share}/willfit)

set(doc ${share}/doc/willfit)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${doc})
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${doc})
# The licences of the libraries inside the programs ask that their notices go with them.
if(ANTLR_INCLUDE_DIR MATCHES "^/usr/include/")
  foreach(library libaec libantlr4-runtime libc6 libfmt libhdf5 libminizip libprotobuf libyaml
      llvm-22 zlib1g)
    file(REAL_PATH /usr/share/doc/${library}-dev/copyright notice)
    install(FILES ${notice} DESTINATION ${doc}/third-party RENAME ${library} OPTIONAL)
  endforeach()
endif()

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND AND NOT CMAKE_CROSSCOMPILING)
  set(manual ${PROJECT_BINARY_DIR}/manual)
  set(outputs ${manual}/willfit.1 ${manual}/willfit.bash ${manual}/willfit.zsh ${manual}/willfit.fish)
  file(GLOB generator CONFIGURE_DEPENDS manual/*.py manual/*.in)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/manual/generate.py
            $<TARGET_FILE:willfit> ${PROJECT_SOURCE_DIR}/tools/zoo ${manual}
    DEPENDS willfit ${generator}
    COMMENT "Writing the man page and the completions"
    VERBATIM)
  add_custom_target(willfit-manual ALL DEPENDS ${outputs})
  install(FILES ${manual}/willfit.1 DESTINATION ${share}/man/man1)
  install(FILES ${manual}/willfit.bash DESTINATION ${share}/bash-completion/completions RENAME willfit)
  install(FILES ${manual}/willfit.zsh DESTINATION ${share}/zsh/site-functions RENAME _willfit)
  install(FILES ${manual}/willfit.fish DESTINATION ${share}/fish/vendor_completions.d)
else()
  message(WARNING "There will be no man page or completions: they need Python 3.10 and a native build.")
endif()

set(CPACK_GENERATOR TGZ)
if(EXISTS /etc/debian_version AND ANTLR_INCLUDE_DIR MATCHES "^/usr/")
  list(APPEND CPACK_GENERATOR DEB)
endif()
string(TOLOWER "${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" platform)
set(CPACK_PACKAGE_FILE_NAME willfit-${PROJECT_VERSION}-${platform})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The willfit maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tell whether a neural network fits on a GPU")
set(CPACK_PACKAGE_DESCRIPTION
  "willfit finds a model's peak memory and its largest batch without running it.
It reads its own model language, PyTorch modules, Hugging Face configurations,
and Keras and ONNX files.")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/DebianLayout.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "python3 (>= 3.10)")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
