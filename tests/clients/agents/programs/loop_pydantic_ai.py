import asyncio
import json
import sys

from pydantic_ai import Agent, AgentRunResultEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from weather import QUESTION, cities, get_weather


def settings(_):
    return {"temperature": 0, "max_tokens": 80, "tool_choice": "auto" if cities else "required"}


async def main():
    agent = Agent(f"openai:{sys.argv[1]}", tools=[get_weather], model_settings=settings)
    deltas = []
    async with agent.run_stream_events(QUESTION) as events:
        async for event in events:
            match event:
                case (
                    PartStartEvent(part=TextPart(content=text))
                    | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                ):
                    deltas.append(text)
                case AgentRunResultEvent():
                    result = event.result

    turns = [
        [message.provider_response_id, message.usage.input_tokens, message.usage.output_tokens]
        for message in result.all_messages()
        if message.kind == "response"
    ]
    print(json.dumps({"cities": cities, "deltas": deltas, "answer": result.output, "turns": turns}))


asyncio.run(main())
