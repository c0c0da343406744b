"""The built-in object types. Each uses only the public API, as an outside plugin does.

An object type, such as jets or muons, declares what is read from the files, what is learned and what is written. Each
subpackage hands its types to the core through the hook `sr_object_types`.
"""
