"""Turns a trained model into a model folder."""

from tileloom.convert.conversion import Conversion, convert

__all__ = ["Conversion", "convert"]
