"""A module for each primitive, which describes all of its benchmark. `cases` finds them.

Each defines an Operation, and LAYERS: lists of layers, keyed by a section of `suites` and their
position among the other families' lists in that section. In a random suite, a function of the seed
stands for the list.
"""
