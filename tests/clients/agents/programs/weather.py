"""The task that every framework gets. Each forces the first call, which the starter would not make."""

QUESTION = "What is the weather in Paris?"
cities = []


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    cities.append(city)
    return "Sunny, 23 degrees"
