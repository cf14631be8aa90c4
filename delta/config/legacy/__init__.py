"""The config files of the original Delta, translated into today's form."""
