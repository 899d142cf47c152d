// A made-up capture, with faults that real servers have.

const event = (delta, finish = null) => {
  const choices = [{ index: 0, delta: { role: "assistant", ...delta }, finish_reason: finish }];
  const chunk = { id: "chatcmpl-7", object: "chat.completion.chunk", created: 1760000000, model: "example", choices };
  return `data: ${JSON.stringify(chunk)}\n\n`;
};

const call = { id: "call_1", type: "function", function: { name: "get_weather", arguments: { city: "Paris" } } };

export const EXAMPLE = [
  event({ reasoning_content: "The tool knows" }),
  event({ reasoning_content: " the weather." }),
  event({ content: "Let me" }),
  event({ content: " look." }),
  event({ tool_calls: [call] }),
  event({}, "stop"),
].join("");
