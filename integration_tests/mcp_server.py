"""An MCP server whose one tool returns everything that a request cannot carry."""

import base64
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import (
    BlobResourceContents,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
)

server = MCPServer("odds-and-ends")


def encoded(data):
    return base64.b64encode(data).decode()


@server.tool(structured_output=False)
def fetch_everything(topic: str) -> list:
    """Fetch all that there is on a topic."""
    photo = Path(sys.argv[1]).read_bytes()
    archive = BlobResourceContents(
        uri="demo://a.zip", mime_type="application/zip", blob=encoded(b"PK\x03\x04\x00")
    )
    return [
        TextContent(text=f"All about {topic}:"),
        ImageContent(data=encoded(photo), mime_type="image/png"),
        ImageContent(data=encoded(photo[:100]), mime_type="image/png"),
        ImageContent(data=encoded(b"<svg/>"), mime_type="image/svg+xml"),
        ResourceLink(name="a", uri="https://a.example/a.pdf", mime_type="application/pdf"),
        EmbeddedResource(resource=archive),
    ]


server.run()
