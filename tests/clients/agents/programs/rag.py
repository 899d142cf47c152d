"""Embed, retrieve, rerank and answer, all on one server."""

import json
import sys

import cohere
import openai

embedder, reranker, chat = sys.argv[1:]
QUESTION = "When does the Harwick ferry leave?"
PASSAGES = [
    "Bread rises faster in a warm kitchen.",
    "The Harwick ferry is painted blue, and carries forty cars.",
    "Most owls hunt at night.",
    "The Harwick ferry leaves at 7:45 every morning.",
    "Ferry tickets are sold at the harbour office. " * 100,
]

client = openai.OpenAI(max_retries=0)
root = str(client.base_url).removesuffix("/v1/")

embedded = client.embeddings.create(model=embedder, input=[QUESTION, *PASSAGES], extra_body={"truncate": True})
asked, *stored = (item.embedding for item in embedded.data)
closeness = [sum(a * b for a, b in zip(asked, vector, strict=True)) for vector in stored]
retrieved = sorted(sorted(range(len(PASSAGES)), key=closeness.__getitem__)[-3:])
candidates = [PASSAGES[index] for index in retrieved]

v1, v2 = cohere.Client(client.api_key, base_url=root), cohere.ClientV2(client.api_key, base_url=root)
try:
    v2.rerank(model=reranker, query=QUESTION, documents=candidates)
except cohere.BadRequestError as error:
    refused = error.body["error"]["param"]
ranked = v2.rerank(model=reranker, query=QUESTION, documents=candidates, top_n=2, max_tokens_per_doc=256)
objects = [{"text": text} for text in candidates[:2]]
(best,) = v1.rerank(model=reranker, query=QUESTION, documents=objects, top_n=1, return_documents=True).results

messages = [{"role": "user", "content": f"{best.document.text}\n\n{QUESTION}"}]
answer = client.chat.completions.create(model=chat, messages=messages, temperature=0, max_tokens=40)
seen = {
    "retrieved": retrieved,
    "refused": refused,
    "ranked": [[retrieved[result.index], result.relevance_score] for result in ranked.results],
    "tokens": ranked.meta.tokens.input_tokens,
    "best_score": best.relevance_score,
    "answer": answer.choices[0].message.content,
}
print(json.dumps(seen))
