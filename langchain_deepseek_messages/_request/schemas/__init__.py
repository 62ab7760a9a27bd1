"""From any way of describing a tool to a JSON Schema that the service accepts."""
