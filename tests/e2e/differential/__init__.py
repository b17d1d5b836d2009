"""Seeded meshes, and the means to see what a proxy does with them. See docs/lab.md."""
