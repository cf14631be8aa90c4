"""The `serve` command: a web page that shows a store's runs, and never changes them.

The server turns views into Plotly's figures. The JavaScript in page/ asks for them and draws them.
"""
