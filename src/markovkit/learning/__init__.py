"""Agents that learn, or plan, by trying things."""
