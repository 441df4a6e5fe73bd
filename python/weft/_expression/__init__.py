"""Expressions in Weft's ops: what the ops of ONNX and PyTorch are converted to, before they become a `weft.Graph`.

A graph only grows. An expression can be looked into and replaced, and what no output needs in the end is never added.
"""
