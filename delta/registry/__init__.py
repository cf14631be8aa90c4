"""The tables of engines, stores, sources and analysis families. To add one, add an entry here.

An entry holds the facts that the config needs, and names its code as "module:attribute". That code
is imported when it is first used, so a role loads only the libraries that its config asks for.
No module outside these tables compares the names in them.
"""
