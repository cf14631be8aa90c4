"""`--watch`: what lets a role serve one shot after another."""
