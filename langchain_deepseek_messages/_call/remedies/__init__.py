"""Each module answers one kind of outcome with the request to send next."""
