"""A tool loop on a plain text LLM, through PromptCompat. Any LangChain `LLM` fits in its place."""

from langchain_core.language_models import FakeListLLM

from langchain_deepseek_messages.promptcompat import normalize_request, parse_reply

SCRIPT = [
    '<think>I must ask.</think><tool_call name="get_weather">{"city":"Oslo"}</tool_call>',
    "<think>That is all I need.</think>It is sunny in Oslo.",
]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "Get the weather.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]

print("Using a fake LLM: its replies are scripted.\n")
llm = FakeListLLM(responses=SCRIPT)
messages = [{"role": "user", "content": "What is the weather in Oslo?"}]

while True:
    request = normalize_request({"model": "deepseek-flash", "messages": messages, "tools": TOOLS})
    reply = parse_reply(llm.invoke(request.final_prompt), request.tool_names)
    if not reply.tool_calls:
        break
    messages.append(reply)
    for call in reply.tool_calls:
        weather = f"Sunny in {call['args']['city']}"
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": weather})

print(request.final_prompt + reply.text)
