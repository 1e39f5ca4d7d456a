"""A small model of repeated layers, for the tests of outlines and of the graph view."""

from pathlib import Path

import torch
from torch import nn


class Layer(nn.Module):
    def __init__(self, activation=torch.relu):
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(8, 16), nn.Linear(16, 8), nn.LayerNorm(8)
        self.activation = activation

    def forward(self, x):
        hidden = self.activation(self.up(x))
        return self.norm(x + self.down(hidden))


class Stack(nn.Module):
    """Six layers, of which the fourth has another activation."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3)
        self.layers = nn.ModuleList(Layer(torch.tanh if number == 3 else torch.relu) for number in range(6))
        self.head = nn.Linear(8, 2)

    def forward(self, image):
        x = self.stem(image).flatten(2).transpose(1, 2)
        for layer in self.layers:
            x = layer(x)
        return self.head(x.mean(1))


def line_of(text):
    """Give the number of the line of this file that holds some text."""
    return next(number for number, line in enumerate(Path(__file__).read_text().splitlines(), 1) if text in line)
