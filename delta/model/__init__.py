"""Plain data that every role shares: channels, times, chunks, messages and outputs."""
