"""Bandits: one choice, made again and again, among arms whose worth must be learnt."""
