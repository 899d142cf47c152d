"""Tools that the starter model can use."""


def tool(name, description, /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def named(name):
    return {"type": "function", "function": {"name": name}}


WEATHER = tool("get_weather", "Get the current weather in a city.", city={"type": "string"})
ADD = tool("add", "Add two numbers.", a={"type": "integer"}, b={"type": "integer"})
