"""Computes data that stays on the host, piece by piece. See docs/large-scans.md."""

from .sweep import apply, pose_gradient

__all__ = ["apply", "pose_gradient"]
