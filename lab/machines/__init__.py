"""Whole Debian machines under systemd, for trying the package. See docs/lab.md."""
