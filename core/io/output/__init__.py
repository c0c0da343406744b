"""Writes files so that a partial result is never visible, even when many jobs share a folder.

A new output format goes into `writers`, and a new kind of storage into `filesystems`.
"""
