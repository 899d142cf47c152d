import json
import sys

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
from weather import QUESTION, cities, get_weather

model = ChatOpenAI(model=sys.argv[1], temperature=0, max_tokens=80, max_retries=0, stream_usage=True)


@wrap_model_call
def force_first_call(request, handler):
    return handler(request if cities else request.override(tool_choice="required"))


agent = create_agent(model, tools=[get_weather], middleware=[force_first_call])

deltas = []
for mode, value in agent.stream({"messages": [("user", QUESTION)]}, stream_mode=["messages", "values"]):
    if mode == "values":
        messages = value["messages"]
    elif isinstance(value[0], AIMessageChunk) and value[0].text:
        deltas.append(value[0].text)

answers = [message for message in messages if message.type == "ai"]
turns = [
    [
        answer.response_metadata.get("id") or answer.id,
        *map(answer.usage_metadata.get, ("input_tokens", "output_tokens")),
    ]
    for answer in answers
]
print(json.dumps({"cities": cities, "deltas": deltas, "answer": answers[-1].text, "turns": turns}))
