"""A long run of checked traffic through a mesh that keeps changing. See docs/lab.md."""
