"""One call to the model, from its input to the message that it returns."""
