"""The tools that build the kernels of spirv/, and check what was built."""
