"""Small tools that every layer uses. They import nothing else from the package."""
