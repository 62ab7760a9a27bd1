"""The benchmark and the soak. Neither is part of the installed package."""
