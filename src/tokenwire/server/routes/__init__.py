"""The routes that tokenwire answers itself, and the one table that lists them."""
