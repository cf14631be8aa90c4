"""What labelled arrays say about themselves: units, packing, axes, times, names and positions.

These modules take plain arrays and mappings of attributes, and know no file format.
`description.describe` puts them together.
"""
