"""The built-in analyses: one module for each family, behind the base class in `base`.

`delta.registry.analyses` lists the families, and no other module imports them by name.
"""
