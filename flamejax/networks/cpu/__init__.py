"""Faster CPU implementations of the networks' operations, each equivalent to its reference.

The networks can be understood without this package. docs/performance.md gives the reason for each.
"""
