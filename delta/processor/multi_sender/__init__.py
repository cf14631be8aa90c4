"""Joins the streams of several senders into one stream with all their channels."""
