"""Tables in text, such as CSV: `layout` finds how one is written, and `table` reads it."""
