"""`dffdm train`: one subcommand for each model."""

import click

from dffdm._cli.groups import LazyGroup

COMMANDS = {
    "front": "dffdm._cli.train_networks:front",
    "ssd": "dffdm._cli.train_networks:ssd",
    "details": "dffdm._cli.train_networks:details",
    "trunk": "dffdm._cli.train_networks:trunk",
    "alexnet": "dffdm._cli.train_windows:alexnet",
    "hog": "dffdm._cli.train_windows:hog",
    "sift": "dffdm._cli.train_windows:sift",
}


@click.group(cls=LazyGroup, table=COMMANDS)
def train() -> None:
    """Train a model on your own images."""
