import asyncio
import json
import sys

from agents import Agent, ModelSettings, OpenAIProvider, Runner, function_tool
from weather import QUESTION, cities, get_weather


async def main():
    # A bare name would not do: the SDK takes what stands before a slash for a provider.
    model = OpenAIProvider().get_model(sys.argv[1])
    settings = ModelSettings(temperature=0, max_tokens=80, tool_choice="required")
    agent = Agent(name="Forecaster", model=model, model_settings=settings, tools=[function_tool(get_weather)])
    result = Runner.run_streamed(agent, QUESTION)
    deltas = [
        event.data.delta
        async for event in result.stream_events()
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    ]
    turns = [[turn.response_id, turn.usage.input_tokens, turn.usage.output_tokens] for turn in result.raw_responses]
    print(json.dumps({"cities": cities, "deltas": deltas, "answer": result.final_output, "turns": turns}))


asyncio.run(main())
