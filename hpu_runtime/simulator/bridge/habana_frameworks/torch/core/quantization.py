"""Marks that let a card's compiler fold a model's weights. They change no result."""

import torch


def _mark_params_as_const(
    model: torch.nn.Module | None = None, only_scales: bool = False, console_prints: bool = False
) -> None:
    """Nothing is folded here."""


def _check_params_as_const(model: torch.nn.Module | None = None, only_scales: bool = False) -> None:
    """On a card, it logs which parameters are marked."""
