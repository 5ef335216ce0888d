"""The benchmarks behind ``dnnl-lz bench``. Nothing in this package is public API."""
