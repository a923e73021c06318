"""Immutable models, policies and objectives, validated once."""
