"""Trains the models. Detection never imports this."""
