"""How a sample differs from healthy controls: their `background`, its `contrast` with that, and the `verdict`."""
