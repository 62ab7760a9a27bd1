"""A search on DeepSeek's servers, with the sources that the answer cites."""

from backend import chat_model

from langchain_deepseek_messages.testing import Cited, Reply, WebSearch

PAGE = {"url": "https://example.com/west-lake", "title": "West Lake"}
SCRIPT = [
    Reply(
        ["I looked it up. ", Cited("West Lake is in Hangzhou.", [PAGE["url"]])],
        thinking="A search will settle this.",
        web=[WebSearch("West Lake location", [PAGE])],
    )
]

model = chat_model(SCRIPT).bind_tools([{"type": "deepseek_web_search"}])
reply = model.invoke("Where is West Lake? Search the web.")

print(reply.text)
for block in reply.content_blocks:
    for citation in block.get("annotations", ()):
        print("Source:", citation["url"])
print("Searches:", reply.response_metadata["usage"].get("server_tool_use"))
