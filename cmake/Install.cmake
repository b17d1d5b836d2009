# What `cmake --install` puts in place.

include(GNUInstallDirs)

install(TARGETS culvert)
install(FILES LICENSE TYPE DOC)
install(DIRECTORY docs/ TYPE DOC)
