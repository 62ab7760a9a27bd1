"""One call to the model, from its input to the message that it returns.

`prepared` checks the input, and plans the first request. `loop` then sends requests until one
will do: `send` turns each into an outcome, and one of the `remedies` may propose the next.
`conclude` builds the message from the log of outcomes, or raises. Start reading at `loop`.
"""
