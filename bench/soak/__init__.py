"""The soak: many mixed requests with injected faults, and a search for leaks afterwards. See its README.md."""
