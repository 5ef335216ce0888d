"""A network as data, and its way to one command list.

A front end makes a `Graph` from the functions of `ops`, for one set of input shapes. `passes`
simplify it, `lowering` plans its primitives, and a `Program` builds and records them.
"""
