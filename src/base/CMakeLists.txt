culvert_library(PUBLIC fmt::fmt Threads::Threads)
