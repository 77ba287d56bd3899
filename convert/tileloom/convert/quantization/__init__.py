"""Static int8 quantisation, with its cost measured."""
