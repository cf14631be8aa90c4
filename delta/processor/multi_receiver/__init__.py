"""Several processors that share the chunks of one stream, and make one run."""
