"""Plots of a stored run.

A view is a function that takes a `ViewContext`, which is a run and the user's options, and returns
a `Panel`, which says what to show. Matplotlib draws a panel here, and Plotly in the dashboard.
`catalogue` lists the views by name.
"""
