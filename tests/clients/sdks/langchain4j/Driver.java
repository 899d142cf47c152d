import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.langchain4j.agent.tool.ToolSpecification;
import dev.langchain4j.data.message.ChatMessage;
import dev.langchain4j.data.message.ToolExecutionResultMessage;
import dev.langchain4j.data.message.UserMessage;
import dev.langchain4j.model.chat.ChatModel;
import dev.langchain4j.model.chat.StreamingChatModel;
import dev.langchain4j.model.chat.request.ChatRequest;
import dev.langchain4j.model.chat.request.ToolChoice;
import dev.langchain4j.model.chat.request.json.JsonObjectSchema;
import dev.langchain4j.model.chat.response.ChatResponse;
import dev.langchain4j.model.chat.response.StreamingChatResponseHandler;
import dev.langchain4j.model.openai.OpenAiChatModel;
import dev.langchain4j.model.openai.OpenAiResponsesChatModel;
import dev.langchain4j.model.openai.OpenAiResponsesStreamingChatModel;
import dev.langchain4j.model.openai.OpenAiStreamingChatModel;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/**
 * Answers each line of standard input with what LangChain4j, or the JDK's own client, made of it. The protocol is in
 * ../drivers.py.
 */
public class Driver {
    static final ObjectMapper JSON = new ObjectMapper();
    // With its default settings, which offer an upgrade to HTTP/2.
    static final HttpClient HTTP = HttpClient.newHttpClient();
    static final ToolSpecification WEATHER = ToolSpecification.builder()
            .name("get_weather")
            .description("Get the current weather in a city.")
            .parameters(JsonObjectSchema.builder().addStringProperty("city").required("city").build())
            .build();

    static Object post(String url, JsonNode body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString(body.toString()))
                .build();
        var response = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
        return Map.of("status", response.statusCode(), "text", response.body());
    }

    static ChatResponse whole(String api, String url, String name, ChatRequest request) {
        ChatModel model = api.equals("chat")
                ? OpenAiChatModel.builder().baseUrl(url).apiKey("unused").modelName(name).maxRetries(0).build()
                : OpenAiResponsesChatModel.builder().baseUrl(url).apiKey("unused").modelName(name).build();
        return model.chat(request);
    }

    static ChatResponse streamed(String api, String url, String name, ChatRequest request, List<String> deltas)
            throws Exception {
        StreamingChatModel model = api.equals("chat")
                ? OpenAiStreamingChatModel.builder().baseUrl(url).apiKey("unused").modelName(name).build()
                : OpenAiResponsesStreamingChatModel.builder().baseUrl(url).apiKey("unused").modelName(name).build();
        var done = new CompletableFuture<ChatResponse>();
        model.chat(request, new StreamingChatResponseHandler() {
            public void onPartialResponse(String delta) {
                deltas.add(delta);
            }

            public void onCompleteResponse(ChatResponse response) {
                done.complete(response);
            }

            public void onError(Throwable error) {
                done.completeExceptionally(error);
            }
        });
        return done.get();
    }

    static Object toolLoop(String api, String url, boolean stream, JsonNode body) throws Exception {
        var messages = new ArrayList<ChatMessage>(List.of(UserMessage.from(body.get("prompt").asText())));
        var name = body.get("model").asText();
        var inputs = new ArrayList<JsonNode>();
        var deltas = new ArrayList<String>();
        var steps = new ArrayList<Object>();
        for (var calling = true; calling && steps.size() < 3; ) {
            var request = ChatRequest.builder()
                    .messages(messages)
                    .toolSpecifications(WEATHER)
                    .toolChoice(steps.isEmpty() ? ToolChoice.REQUIRED : ToolChoice.AUTO)
                    .temperature(0.0)
                    .maxOutputTokens(60)
                    .build();
            var response = stream ? streamed(api, url, name, request, deltas) : whole(api, url, name, request);
            messages.add(response.aiMessage());
            for (var call : response.aiMessage().toolExecutionRequests()) {
                inputs.add(JSON.readTree(call.arguments()));
                messages.add(ToolExecutionResultMessage.from(call, body.get("result").asText()));
            }
            calling = response.aiMessage().hasToolExecutionRequests();
            steps.add(Map.of(
                    "finish", response.finishReason(),
                    "text", Objects.toString(response.aiMessage().text(), ""),
                    "tokens", response.tokenUsage().outputTokenCount()));
        }
        return Map.of("inputs", inputs, "deltas", deltas, "steps", steps);
    }

    static Object run(JsonNode job) {
        var api = job.get("api").asText();
        var url = job.get("url").asText();
        try {
            return api.equals("jdk")
                    ? post(url, job.get("body"))
                    : toolLoop(api, url, job.get("stream").asBoolean(), job.get("body"));
        } catch (Exception error) {
            return Map.of("error", error.toString());
        }
    }

    public static void main(String[] arguments) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            System.out.write(JSON.writeValueAsBytes(run(JSON.readTree(line))));
            System.out.println();
        }
    }
}
