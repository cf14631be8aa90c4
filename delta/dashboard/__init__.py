"""`serve`: a read-only page on a store's runs. The server makes the figures; Plotly draws them."""
