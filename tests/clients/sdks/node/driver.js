// Answers each line of standard input with what a Node client made of it. The protocol is in ../drivers.py.
import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, isStepCount, streamText, tool } from "ai";
import OpenAI from "openai";
import { toResponseInputItems } from "openai/lib/responses/ResponseInputItems";
import { z } from "zod";

const connect = (baseURL) => new OpenAI({ baseURL, apiKey: "unused", maxRetries: 0 });

async function chat({ url, stream, body }) {
  const { completions } = connect(url).chat;
  if (!stream) return { answer: await completions.create(body) };
  const texts = [];
  const calls = [];
  const answer = await completions
    .stream(body)
    .on("content.done", ({ content }) => texts.push(content))
    .on("tool_calls.function.arguments.done", (call) => calls.push({ name: call.name, arguments: call.arguments }))
    .finalChatCompletion();
  return { answer, replay: [answer.choices[0].message], texts, calls };
}

async function responses({ url, stream, body }) {
  const { responses } = connect(url);
  if (!stream) return { answer: await responses.create(body) };
  let text = "";
  const answer = await responses
    .stream(body)
    .on("response.output_text.delta", ({ snapshot }) => (text = snapshot))
    .finalResponse();
  return { answer, replay: toResponseInputItems(answer.output), text };
}

// Each read is decoded on its own, as code that has no SSE parser does it.
async function legacy({ url, stream, body }) {
  const { completions } = connect(url);
  if (!stream) return { answer: await completions.create(body) };
  const response = await completions.create({ ...body, stream }).asResponse();
  const reads = [];
  for await (const read of response.body) reads.push(new TextDecoder("utf-8", { fatal: true }).decode(read));
  return { reads };
}

const providers = {
  compatible: (settings) => createOpenAICompatible({ ...settings, name: "tokenwire", includeUsage: true }),
  chat: (settings) => createOpenAI(settings).chat,
  responses: (settings) => createOpenAI(settings).responses,
};

async function vercel({ url, stream, body }) {
  const inputs = [];
  const get_weather = tool({
    description: "Get the current weather in a city.",
    inputSchema: z.object({ city: z.string() }),
    execute: async (input) => (inputs.push(input), body.result),
  });
  const errors = [];
  const result = await (stream ? streamText : generateText)({
    model: providers[body.provider]({ baseURL: url, apiKey: "unused" })(body.model),
    prompt: body.prompt,
    tools: { get_weather },
    prepareStep: ({ stepNumber }) => ({ toolChoice: stepNumber ? "auto" : "required" }),
    stopWhen: isStepCount(3),
    temperature: 0,
    maxOutputTokens: 60,
    maxRetries: 0,
    telemetry: { isEnabled: false },
    onError: ({ error }) => errors.push(error),
  });
  if (stream) await result.consumeStream({ onError: (error) => errors.push(error) });
  if (errors.length) throw errors[0];
  const steps = (await result.steps).map(({ finishReason, text, usage }) => ({ finishReason, text, usage }));
  return { inputs, steps };
}

const apis = { chat, responses, legacy, vercel };
globalThis.AI_SDK_LOG_WARNINGS = false;
for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  const seen = await apis[job.api](job).catch((error) => ({ error: error.message ?? JSON.stringify(error) }));
  console.log(JSON.stringify(seen));
}
