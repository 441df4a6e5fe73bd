"""The methods that add ops to a graph, a module for each family. docs/ops.md has their rules.

A method's parameters have the names of the C++ operands and options, so it hands on its `locals()`.
"""
