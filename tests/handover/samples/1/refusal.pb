X
Vno format version in common: release 0.1.0 speaks [1], and release later speaks [1000]