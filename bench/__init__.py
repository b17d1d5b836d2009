"""The benchmarks that run on the lab. See docs/performance.md."""
