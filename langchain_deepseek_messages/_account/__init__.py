"""An endpoint and a credential, with their queues and all that is learned about them."""
