"""From stream events to LangChain chunks and messages. No I/O."""
