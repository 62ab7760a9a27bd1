"""From LangChain messages and tools to a request body. No I/O."""
