"""Sample episodes from a model, and measure their returns."""
