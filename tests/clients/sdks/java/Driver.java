import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.openai.client.OpenAIClient;
import com.openai.client.okhttp.OpenAIOkHttpClient;
import com.openai.core.ObjectMappers;
import com.openai.helpers.ChatCompletionAccumulator;
import com.openai.helpers.ResponseAccumulator;
import com.openai.models.chat.completions.ChatCompletionCreateParams;
import com.openai.models.responses.ResponseCreateParams;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;

/** Answers each line of standard input with what openai-java made of it. The protocol is in ../drivers.py. */
public class Driver {
    static final JsonMapper JSON = ObjectMappers.jsonMapper();

    static Object chat(OpenAIClient client, boolean stream, JsonNode body) throws Exception {
        var params = ChatCompletionCreateParams.builder()
                .body(JSON.treeToValue(body, ChatCompletionCreateParams.Body.class))
                .build();
        if (!stream) {
            return Map.of("answer", client.chat().completions().create(params));
        }
        var accumulator = ChatCompletionAccumulator.create();
        try (var chunks = client.chat().completions().createStreaming(params)) {
            chunks.stream().forEach(accumulator::accumulate);
        }
        var answer = accumulator.chatCompletion();
        return Map.of("answer", answer, "replay", List.of(answer.choices().get(0).message().toParam()));
    }

    static Object respond(OpenAIClient client, boolean stream, JsonNode body) throws Exception {
        var params = ResponseCreateParams.builder()
                .body(JSON.treeToValue(body, ResponseCreateParams.Body.class))
                .build();
        if (!stream) {
            return Map.of("answer", client.responses().create(params));
        }
        var accumulator = ResponseAccumulator.createWithSnapshots();
        var text = new StringBuilder();
        try (var events = client.responses().createStreaming(params)) {
            events.stream().forEach(event -> {
                accumulator.accumulate(event);
                event.outputTextDelta().ifPresent(delta -> text.append(delta.delta()));
            });
        }
        var answer = accumulator.response();
        return Map.of("answer", answer, "replay", answer.output(), "text", text.toString());
    }

    static Object run(JsonNode job) {
        // Validation makes the SDK refuse a missing or mistyped field, and not only when it is read.
        var client = OpenAIOkHttpClient.builder()
                .baseUrl(job.get("url").asText())
                .apiKey("unused")
                .maxRetries(0)
                .responseValidation(true)
                .build();
        try {
            var stream = job.get("stream").asBoolean();
            return job.get("api").asText().equals("chat")
                    ? chat(client, stream, job.get("body"))
                    : respond(client, stream, job.get("body"));
        } catch (Exception error) {
            return Map.of("error", error.toString());
        } finally {
            client.close();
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
