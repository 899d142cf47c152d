// Answers each line of standard input with what openai-go made of it. The protocol is in ../drivers.py.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

type job struct {
	API    string
	URL    string
	Stream bool
	Body   json.RawMessage
}

type object = map[string]any

var ctx = context.Background()

func chat(client openai.Client, stream bool, body option.RequestOption) (object, error) {
	if !stream {
		answer, err := client.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{}, body)
		if err != nil {
			return nil, err
		}
		return object{"answer": answer}, nil
	}
	chunks := client.Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{}, body)
	defer chunks.Close()
	var acc openai.ChatCompletionAccumulator
	texts, calls := []string{}, []object{}
	for chunks.Next() {
		if !acc.AddChunk(chunks.Current()) {
			return nil, fmt.Errorf("AddChunk refused %s", chunks.Current().RawJSON())
		}
		if text, ok := acc.JustFinishedContent(); ok {
			texts = append(texts, text)
		}
		if call, ok := acc.JustFinishedToolCall(); ok {
			calls = append(calls, object{"name": call.Name, "arguments": call.Arguments})
		}
	}
	if err := chunks.Err(); err != nil {
		return nil, err
	}
	replay := []any{acc.Choices[0].Message.ToParam()}
	return object{"answer": acc.ChatCompletion, "replay": replay, "texts": texts, "calls": calls}, nil
}

func respond(client openai.Client, stream bool, body option.RequestOption) (object, error) {
	if !stream {
		answer, err := client.Responses.New(ctx, responses.ResponseNewParams{}, body)
		if err != nil {
			return nil, err
		}
		return object{"answer": json.RawMessage(answer.RawJSON())}, nil
	}
	events := client.Responses.NewStreaming(ctx, responses.ResponseNewParams{}, body)
	defer events.Close()
	var acc responses.ResponseAccumulator
	text := ""
	for events.Next() {
		// The accumulator takes the WebSocket type, whose JSON is the same.
		var event responses.ResponsesServerEventUnion
		if err := json.Unmarshal([]byte(events.Current().RawJSON()), &event); err != nil {
			return nil, err
		}
		if err := acc.AddEvent(event); err != nil {
			return nil, err
		}
		if event.Type == "response.output_text.delta" {
			text = acc.Snapshot().OutputText()
		}
	}
	if err := events.Err(); err != nil {
		return nil, err
	}
	answer, err := acc.ReconstructedResponse()
	if err != nil {
		return nil, err
	}
	replay := []any{}
	for _, item := range answer.Output {
		if item.Type == "function_call" {
			replay = append(replay, item.AsFunctionCall().ToParam())
		} else {
			replay = append(replay, item.AsMessage().ToParam())
		}
	}
	return object{"answer": json.RawMessage(answer.RawJSON()), "replay": replay, "text": text}, nil
}

func main() {
	apis := map[string]func(openai.Client, bool, option.RequestOption) (object, error){
		"chat":      chat,
		"responses": respond,
	}
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next job
		if in.Decode(&next) != nil {
			return
		}
		client := openai.NewClient(option.WithBaseURL(next.URL), option.WithAPIKey("unused"), option.WithMaxRetries(0))
		seen, err := apis[next.API](client, next.Stream, option.WithRequestBody("application/json", []byte(next.Body)))
		var refusal *openai.Error
		if errors.As(err, &refusal) { // Its Error() holds only the status.
			seen = object{"error": refusal.Message}
		} else if err != nil {
			seen = object{"error": err.Error()}
		}
		if err := out.Encode(seen); err != nil {
			panic(err)
		}
	}
}
