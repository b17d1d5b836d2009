include(views.cmake)
