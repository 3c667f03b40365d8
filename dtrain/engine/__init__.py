"""A network on a backend: its parameters, and compiled steps that take minibatches."""
