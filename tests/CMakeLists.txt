find_package(GTest REQUIRED CONFIG)

foreach(folder IN ITEMS support base io tls hbone mesh control xds identity inpod telemetry dns
                        proxy handover admin config cli simulation fuzz e2e)
  add_subdirectory(${folder})
endforeach()
