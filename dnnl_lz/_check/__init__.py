"""Running the primitives against their references, for ``dnnl-lz check`` and the tests."""
